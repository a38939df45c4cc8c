"""Judging a result against torch.matmul in float64. All of the work stays on the tensors' device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritongemm.core import DType, Solution, Target
from tritongemm.core.tiling import cdiv
from tritongemm.runtime.arguments import Arguments, dtype_of
from tritongemm.runtime.checks import tensors_of
from tritongemm.runtime.elements import cast, values_of
from tritongemm.runtime.execution import run
from tritongemm.runtime.lists import run_list
from tritongemm.tune.data import Data
from tritongemm.tune.tolerance import PEAK_TO_RMS, Bound, bias_gradient_bound, bounds

ALL = -1
_CHUNK = 1 << 24  # elements judged at a time, which bounds the memory that judging takes


class Verdict(NamedTuple):
    max_error: float  # the largest difference from the rounded reference, over the reference's largest magnitude
    fault: str = ""  # empty if the result is right


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: (bool(verdict.fault), verdict.max_error))


def forced(solution: Solution | None, target: Target | None = None) -> Callable[[Arguments], Any]:
    """`gemm`'s own launch path, held to a solution. `target` is for the interpreter."""
    return lambda arguments: (run_list if type(arguments.a) is tuple else run)(arguments, "triton", solution, target)


class Expected:
    """What one call must give. Make it before the call, if the call writes over its c.

    `normal` says that a and b are random with a mean of zero, for which the bounds are far tighter.
    """

    def __init__(self, arguments: Arguments, normal: bool = False) -> None:
        self.arguments, self.normal, self.bounds = arguments, normal, bounds(arguments, normal)

    def judge(self, out: Tensor | None = None, elements: int = ALL) -> Verdict:
        """Judge `out`, or else the call's own, and the other outputs: all of each, or about `elements`."""
        arguments = self.arguments if out is None else self.arguments._replace(out=out)
        outputs = tensors_of(arguments)
        verdicts = [_compare(name, outputs[name], bound, self.normal, elements) for name, bound in self.bounds.items()]
        if "bias_grad" in outputs:
            verdicts.append(
                _compare("bias_grad", outputs["bias_grad"], bias_gradient_bound(arguments), False, elements)
            )
        return worst(verdicts)


class Validator:
    """Runs functions on one set of data. The reference is computed once."""

    def __init__(self, data: Data) -> None:
        data.reset()
        self.data, self.expected = data, [Expected(member, data.is_normal) for member in data.members]

    def check(self, function: Callable[[Arguments], Any], elements: int = ALL) -> Verdict:
        """`function` must write the arguments' own outputs."""
        self.data.reset()
        function(self.data.arguments)
        verdict = worst(expected.judge(elements=elements) for expected in self.expected)
        if name := self.data.stray_write():
            verdict = verdict._replace(fault=f"it wrote outside {name}")
        if verdict.fault:
            return verdict._replace(
                fault=f"{verdict.fault}, on {'normal' if self.data.is_normal else 'the given'} data"
            )
        return verdict


def _compare(name: str, stored: Tensor, bound: Bound, normal: bool, elements: int) -> Verdict:
    if not (stored.numel() and elements):
        return Verdict(0.0)
    dtype, shape, (exact, slack) = dtype_of(stored.dtype).real, stored.shape, bound
    if stored.is_complex():
        stored, exact = torch.view_as_real(stored.resolve_conj()), torch.view_as_real(exact.resolve_conj())
        shape, slack = stored.shape, slack[..., None].expand(stored.shape)
    count = stored.numel()
    # A stride that shares no factor with the count visits every row, column and place in a tile.
    least = 1 if elements == ALL else max(1, count // elements)
    stride = next(step for step in itertools.count(least) if math.gcd(step, count) == 1)
    chunks = (x.reshape(-1)[::stride].split(_CHUNK) for x in (stored, exact, slack))
    summaries = []
    for number, (got, due, allowed) in enumerate(zip(*chunks, strict=True)):
        summary, wrong = _compare_chunk(got, due, allowed, dtype)
        if wrong is not None:
            place = [int(i) for i in torch.unravel_index(torch.tensor((number * _CHUNK + wrong) * stride), shape)]
            found, right = (values_of(x[wrong], torch.float64).item() for x in (got, due))
            return Verdict(_relative(*summary[:2].tolist()), f"{name}{place} is {found:.9g}, not {right:.9g}")
        summaries.append(summary)
    differences, sizes, norms = zip(*torch.stack(summaries).tolist(), strict=True)
    max_error, judged = _relative(max(differences), max(sizes)), cdiv(count, stride)
    # A few elements do not average out, so the bound on their norm is wider.
    excess = math.hypot(*norms) / judged**0.5 / ((1 / PEAK_TO_RMS if normal else 1) + 2 / judged**0.5)
    return Verdict(max_error, f"the norm of {name}'s error is {excess:.3g} times its bound" if excess > 1 else "")


def _relative(difference: float, size: float) -> float:
    return difference / size if size and not math.isnan(difference) else math.inf if difference else 0.0


def _compare_chunk(stored: Tensor, exact: Tensor, slack: Tensor, dtype: DType) -> tuple[Tensor, int | None]:
    """The largest difference, the largest magnitude and the error's norm in slacks; and a wrong element's index.

    Only the error beyond that of the best possible rounding counts, so a narrow output does not hide poor sums.
    """
    got, nearest = values_of(stored, torch.float64), values_of(cast(exact, dtype), torch.float64)
    finite = exact.isfinite()
    right = (got == nearest) | (got.isnan() & nearest.isnan()) | slack.isinf()
    difference = (got - nearest).abs_().masked_fill_(right, 0).max()
    size = nearest.nan_to_num(0.0, 0.0, 0.0).abs_().max()
    # To the rounding rules, Inf is the value that would follow the largest.
    beyond = dtype.largest + 2.0 ** (math.frexp(dtype.largest)[1] - 1 - dtype.mantissa)
    actual = torch.where(right, exact, got.clamp(-beyond, beyond))
    rounding = (nearest.clamp(-beyond, beyond) - exact).abs_().masked_fill_(~finite, 0)
    slack = slack.clamp(min=torch.finfo(torch.float64).tiny)
    norm = torch.linalg.vector_norm((actual - exact).abs_().sub_(rounding).div_(slack).masked_fill_(right, 0).relu_())
    summary = torch.stack([difference, size, norm])
    # An error in the sums can tip the rounding, and so show as twice its size.
    tolerance = rounding.add_(slack, alpha=2).masked_fill_(right, 1)
    try:
        torch.testing.assert_close(actual / tolerance, exact / tolerance, rtol=1e-15, atol=1, equal_nan=True)
    except AssertionError:
        return summary, int(
            ((actual - exact) / tolerance).abs_().nan_to_num_(torch.inf).masked_fill_(right, 0).argmax()
        )
    return summary, None
