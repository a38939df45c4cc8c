"""The ways to get a call's result from eager torch, for timing beside ours."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.core import DType
from tritongemm.runtime import reference
from tritongemm.runtime.arguments import Arguments, torch_dtype
from tritongemm.runtime.checks import out_type, roundings, tensors_of, type_of
from tritongemm.runtime.copies import with_changes
from tritongemm.runtime.elements import cast
from tritongemm.runtime.lists import members_of

Rival = Callable[[Arguments], Any]


@contextmanager
def torch_tf32(allowed: bool) -> Iterator[None]:
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def rivals(arguments: Arguments) -> dict[str, Rival]:
    """By name, each way that torch accepts for this call. Each has run once, and ignores `out`."""
    if type(arguments.a) is tuple:
        ways = rivals(members_of(arguments)[0])
        return {f"a loop of {name}": _for_each_member(way) for name, way in ways.items()}
    accepted = {}
    for name, way in _ways(arguments).items():
        try:
            way(arguments)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError):
            continue  # torch refuses these types, sizes or strides
        accepted[name] = way
    return accepted


def _for_each_member(way: Rival) -> Rival:
    return lambda call: [way(member) for member in members_of(call)]


def _ways(arguments: Arguments) -> dict[str, Rival]:
    a, b, out = type_of("a", arguments.a), type_of("b", arguments.b), out_type(arguments)
    names, tf32 = tensors_of(arguments).keys() - {"a", "b", "out"}, DType.TF32 in roundings(arguments)
    if names - {"c", "bias", "scale_a", "scale_b", "offsets"} or a.is_packed or b.is_packed:
        return {}
    if set(roundings(arguments)) - {None, DType.TF32}:
        return {}
    if "offsets" in names:
        return {"_grouped_mm": lambda x: _finish(torch._grouped_mm(x.a, x.b, x.offsets), x)} if len(names) == 1 else {}
    ways: dict[str, Rival] = {}
    if a.is_fp8 and b.is_fp8:
        one = torch.ones((), device=arguments.a.device)
        ways["_scaled_mm"] = lambda x: _finish(_scaled_mm(x, one), x)
    if names & {"scale_a", "scale_b"}:
        return ways
    if a is b is DType.INT8:
        ways["_int_mm"] = lambda x: _finish(torch._int_mm(x.a, x.b), x)
    elif a is b and a.bits > 8:
        ways["matmul"] = torch_tf32(tf32)(_matmul)
        if names == {"bias"} and arguments.activation in ("relu", "gelu_tanh") and arguments.alpha == 1 and out is a:
            gelu = arguments.activation == "gelu_tanh"
            fused: Rival = lambda x: torch._addmm_activation(x.bias, x.a, x.b, use_gelu=gelu)  # noqa: E731
            ways["_addmm_activation"] = torch_tf32(tf32)(fused)
    else:
        wide = torch_dtype(out if out.bits >= max(16, a.bits, b.bits) and not out.is_integer else DType.BF16)
        ways["cast and matmul"] = torch_tf32(tf32)(lambda x: _matmul(x._replace(a=x.a.to(wide), b=x.b.to(wide))))
    return ways


def _matmul(x: Arguments) -> Tensor:
    """Takes as much of the epilogue into the product's own call as torch can."""
    name = "c" if x.c is not None else "bias"
    addend = getattr(x, name)
    if addend is None or addend.dtype != x.a.dtype or x.a.ndim != x.b.ndim or x.a.ndim not in (2, 3):
        return _finish(torch.matmul(x.a, x.b), x)
    add = torch.addmm if x.a.ndim == 2 else torch.baddbmm
    product = add(addend, x.a, x.b, alpha=x.alpha, beta=x.beta if name == "c" else 1)
    return _finish(product, with_changes(x, {"alpha": 1.0, name: None}))


def _scaled_mm(x: Arguments, one: Tensor) -> Tensor:
    """It takes only operands that lie along K, with sides that are multiples of 16."""
    (m, k), n = x.a.shape, x.b.shape[1]

    def fitted(rows: Tensor, more_rows: int) -> Tensor:
        if more_rows or k % 16:
            rows = F.pad(rows.view(torch.uint8), (0, -k % 16, 0, more_rows)).view(rows.dtype)
        return rows.contiguous()

    scale_a, scale_b = (scale if isinstance(scale, Tensor) else one for scale in (x.scale_a, x.scale_b))
    if scale_a.ndim == 2 and scale_a.shape[1] > 1:
        scale_a = scale_a.T.contiguous().T
    out = out_type(x)
    wide = torch_dtype(out) if out.bits in (16, 32) else torch.bfloat16
    return torch._scaled_mm(fitted(x.a, 0), fitted(x.b.T, -n % 16).T, scale_a, scale_b, out_dtype=wide)[:m, :n]


def _finish(y: Tensor, x: Arguments) -> Tensor:
    if x.alpha != 1:
        y = y * x.alpha
    if x.c is not None:
        y = torch.add(y, x.c.to(y.dtype), alpha=x.beta)
    if x.bias is not None:
        y = y + x.bias
    y = F.gelu(y) if x.activation == "gelu" else reference.activate(y, x)
    out = out_type(x)
    if out.is_fp8:
        y = y.clamp(-out.largest, out.largest)
    return cast(y, out) if out.is_integer and y.is_floating_point() else y.to(torch_dtype(out))
