"""How far a right result may lie from the exact one, before it is rounded to its type."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritongemm.core import DType
from tritongemm.runtime import reference
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.checks import out_type, roundings, type_of
from tritongemm.runtime.describe import number_product
from tritongemm.runtime.elements import values_of

# On normal data an element's error stays within this many times the bound on the root mean square.
PEAK_TO_RMS = 8


class Bound(NamedTuple):
    """An output's exact values, and each one's slack. It is infinite where the sums may rightly overflow."""

    exact: Tensor
    slack: Tensor


def sum_error(a: DType, b: DType, k: int, normal: bool) -> float:
    """The bound on the error of a sum of K products.

    On normal data it is a root mean square, relative to the typical size of a sum. On any other data it holds for each
    element, relative to the sum of the products' magnitudes.
    """
    pair = {a.real, b.real}
    unit = 2.0**-53 if DType.FP64 in pair else 2.0**-24
    # Rounding errors add up as the root of K. Tensor cores truncate, which adds up as K itself: an H100 loses about
    # K / 50 units on normal data, and K / 10 where all products have one sign.
    drift = k / 2 if not normal else 0 if pair & {DType.FP32, DType.FP64} else k / 8
    # NVIDIA's fp8 instructions keep about 14 bits of a sum, for the 128 products between two promotions.
    narrow = (2.0**-11 if normal else 2.0**-7) if a.bits <= 8 and b.bits <= 8 and not {a, b} & {DType.INT8} else 0
    return unit * (8 + k**0.5 + drift) + narrow


def bounds(arguments: Arguments, normal: bool) -> dict[str, Bound]:
    """The bound of each output but the bias gradient. `normal` says that a and b are random, with a mean of zero."""
    exact, extras = reference.exact(arguments), arguments.extras
    a, b = type_of("a", arguments.a), type_of("b", arguments.b)
    doubles = DType.FP64 in (a.real, b.real) or (a is b is DType.INT8 and out_type(arguments) is DType.INT32)
    working = torch.finfo(torch.float64 if doubles else torch.float32)
    k = arguments.a.shape[-1] * (2 if a.is_complex else 1)
    round_a, round_b = roundings(arguments)
    error = 0.0 if a is b is DType.INT8 else sum_error(round_a or a, round_b or b, k, normal)
    # The epilogue's own few roundings are relative to the sums and to its other terms alike.
    rounding = 4 * working.eps
    peak = PEAK_TO_RMS if normal else 1
    share = peak * (error + rounding) / (max(k, 1) ** 0.5 if normal else 1)

    sums = _sizes_of_sums(arguments, normal)
    terms = _sizes_of_terms(arguments)
    slack = (sums * share).add_(terms * (peak * rounding) + working.tiny).expand(exact.out.shape)
    if not normal:
        slack = slack.masked_fill(sums + terms > working.max, torch.inf)
    found = {"aux": Bound(exact.aux, slack)} if extras.aux is not None and not extras.gradient else {}
    if arguments.activation or extras.gradient:
        slack = _after_activation(arguments, exact.aux, slack, working)
    if exact.amax is not None:
        found["amax"] = Bound(exact.amax, slack.max() if slack.numel() else slack.new_zeros(()))
    if arguments.scale_out is not None:
        slack = slack * abs(reference.over_result(_magnitude(arguments.scale_out), arguments, torch.float64))
    return {"out": Bound(exact.out, slack.nan_to_num(torch.inf, torch.inf)), **found}


def bias_gradient_bound(arguments: Arguments) -> Bound:
    """It sums what is stored, so it is known only once the output is."""
    exact = reference.bias_gradient(arguments, arguments.out)
    name = arguments.extras.bias_source
    source = getattr(arguments, name)
    sizes = _magnitude(source)
    total = reference.bias_gradient(arguments._replace(**{name: sizes}), sizes if name == "out" else arguments.out)
    working = torch.finfo(torch.float64 if type_of(name, source) is DType.FP64 else torch.float32)
    count = source.shape[-1 if name == "a" else -2]
    slack = total * (working.eps * (4 + count**0.5)) + working.tiny
    return Bound(exact, slack.masked_fill(total > working.max, torch.inf))


def _finite(x: Tensor) -> Tensor:
    """An Inf or a NaN in an input earns no slack: it must reach the output as it does in torch."""
    return x.nan_to_num(0.0, 0.0, 0.0)


def _magnitude(x: Any) -> Any:
    if isinstance(x, (int, float, complex)):
        return abs(x) if abs(x) < torch.inf else 0.0
    return (
        x
        if x is None
        else _finite(values_of(x, torch.complex128 if "complex" in str(x.dtype) else torch.float64).abs())
    )


def _lengths(x: Tensor, axis: int, normal: bool) -> Tensor:
    if normal or not x.numel():
        return torch.linalg.vector_norm(x, dim=axis, keepdim=True)
    sizes = _finite(x.abs())
    top = sizes.amax(axis, keepdim=True)  # squares would leave float64's range
    return top * torch.linalg.vector_norm(_finite(sizes / top), dim=axis, keepdim=True)


def _sizes_of_sums(arguments: Arguments, normal: bool) -> Tensor:
    """|alpha| times the lengths of a's row and b's column, which no sum of their products' magnitudes exceeds."""
    dtype = reference.working_type(arguments, torch.float64)
    a, b = reference.operands(arguments, dtype)
    sizes = reference.product(arguments, _lengths(a, -1, normal), _lengths(b, -2, normal))
    return sizes.mul_(reference.over_result(_magnitude(arguments.alpha), arguments, torch.float64))


def _sizes_of_terms(arguments: Arguments) -> Any:
    def size(x: Any) -> Any:
        return reference.over_result(_magnitude(x), arguments, torch.float64)

    total = 0.0 if arguments.bias is None else size(arguments.bias)
    if arguments.c is not None and number_product(arguments.beta) != 0:
        total = total + size(arguments.beta) * size(arguments.extras.scale_c) * size(arguments.c)
    return total


def _after_activation(arguments: Arguments, x: Tensor, slack: Tensor, working: torch.finfo) -> Tensor:
    """What the slack of x becomes, and what the GPU's fast exponential adds to it."""
    gradient = arguments.extras.gradient
    given = reference.over_result(arguments.extras.aux, arguments, torch.float64) if gradient else x
    y = reference.activate(given, arguments)
    own = (1 + _finite(given).abs() + _finite(y).abs()) * (32 * working.eps)
    if gradient:
        moved = slack * _finite(y).abs() + own * _finite(x).abs()
    else:
        above, below = (_finite(reference.activate(x + step, arguments) - y).abs() for step in (slack, -slack))
        moved = torch.maximum(above, below) + own
    return moved.masked_fill(slack.isinf() | (_finite(y).abs() > working.max), torch.inf)
