"""What `gemm` means, in plain torch. It serves CPU tensors, and in float64 it is what results are validated against."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.core import ACTIVATIONS, DType
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.checks import out_type, result_shape, roundings, type_of
from tritongemm.runtime.describe import number_product, scale_blocks, scales_first
from tritongemm.runtime.elements import cast, rounded, values_of

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "abs": torch.abs,
    "clamp": torch.clamp,
    "clipped_relu": lambda x, p, q: torch.where(x <= p, 0.0, x.clamp(max=q)),
    "dgelu_tanh": lambda x: torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh"),
    "drelu": lambda x: (x > 0).to(x.dtype),
    "exp": torch.exp,
    "gelu": lambda x: 0.5 * x * (1 + torch.erf(x * 0.5**0.5)),
    "gelu_scaling": lambda x, p: p * F.gelu(x, approximate="tanh"),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "leaky_relu": F.leaky_relu,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "swish": lambda x, p: x * torch.sigmoid(p * x),
    "tanh": lambda x, p, q: q * torch.tanh(p * x),
}


class Exact(NamedTuple):
    """A call's results before they are rounded to their types."""

    out: Tensor
    aux: Tensor  # the input of the activation
    amax: Tensor | None


def activation_arguments(arguments: Arguments) -> tuple[float, ...]:
    given = tuple(arguments.extras.activation_args)
    return given + ACTIVATIONS.get(arguments.activation or "", ())[len(given) :]


def activate(x: Tensor, arguments: Arguments) -> Tensor:
    return FUNCTIONS[arguments.activation](x, *activation_arguments(arguments)) if arguments.activation else x


def spread_scale(name: str, scale: Any, operand: tuple[int, int], dtype: torch.dtype) -> Any:
    """A scale's value for each element of its operand, in a shape that broadcasts."""
    if not isinstance(scale, Tensor):
        return 1 if scale is None else scale
    if scale.numel() == 1:
        return values_of(scale, dtype).reshape(())
    values = torch.atleast_2d(values_of(scale, dtype))
    for axis, block, size in zip((-2, -1), scale_blocks(name, scale.shape, operand), operand, strict=True):
        if values.shape[axis] != 1:
            values = values.repeat_interleave(block, axis).narrow(axis, 0, size)
    return values


def operands(arguments: Arguments, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """a and b as matrices: rounded as `precision` asks, and scaled."""
    a, b = values_of(arguments.a, dtype), values_of(arguments.b, dtype)
    matrices, scales = (
        (a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b),
        (arguments.scale_a, arguments.scale_b),
    )
    done = []
    for name, x, given, rounding in zip(("scale_a", "scale_b"), matrices, scales, roundings(arguments), strict=True):
        scale = spread_scale(name, given, (x.shape[-2], x.shape[-1]), dtype)
        if rounding and scales_first(rounding):
            done.append(rounded((x * scale).float(), rounding).to(dtype))
        else:
            x = rounded(x, rounding) if rounding else x
            done.append(x if given is None else x * scale)
    return done[0], done[1]


def product(arguments: Arguments, a: Tensor, b: Tensor) -> Tensor:
    """torch.matmul of what `operands` gave, in the result's shape."""
    shape = result_shape(arguments)
    if number_product(arguments.alpha, arguments.scale_a, arguments.scale_b) == 0:
        return a.new_zeros(shape)
    if arguments.offsets is None:
        return torch.matmul(a, b).reshape(shape)
    x, ends = a.new_zeros(shape), arguments.offsets.clamp(min=0).tolist()
    for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        x[start:end] = torch.matmul((a[group] if a.ndim == 3 else a)[start:end], b[group])
    return x


def groups_of(rows: Tensor, offsets: Tensor) -> Tensor:
    """Each row's group. Rows past the last offset count to the last one."""
    return torch.searchsorted(offsets.long(), rows, right=True).clamp(max=len(offsets) - 1)


def over_result(x: Any, arguments: Arguments, dtype: torch.dtype) -> Any:
    """An epilogue's input in a shape that broadcasts to the result: with offsets, each row takes its group's."""
    if not isinstance(x, Tensor):
        return 1 if x is None else x
    x = values_of(x, dtype)
    if x.numel() == 1:
        return x.reshape(())
    if arguments.offsets is None or x.ndim < 3:
        return x
    rows = torch.arange(arguments.a.shape[0], device=x.device)
    return x.expand(len(arguments.offsets), len(rows), -1)[groups_of(rows, arguments.offsets), rows]


def working_type(arguments: Arguments, least: torch.dtype = torch.float32) -> torch.dtype:
    a, b, out = type_of("a", arguments.a), type_of("b", arguments.b), out_type(arguments)
    double = a is b is DType.INT8 or {a.real, b.real, out.real} & {DType.FP64, DType.INT32}
    real = torch.float64 if double else least
    return real.to_complex() if out.is_complex else real


def exact(arguments: Arguments, least: torch.dtype = torch.float64) -> Exact:
    dtype, extras = working_type(arguments, least), arguments.extras

    def read(x: Any) -> Any:
        return over_result(x, arguments, dtype)

    x = product(arguments, *operands(arguments, dtype)) * read(arguments.alpha)
    if arguments.c is not None and arguments.beta != 0:
        x = x + arguments.beta * read(extras.scale_c) * read(arguments.c)
    if arguments.bias is not None:
        x = x + read(arguments.bias)
    y = x * activate(read(extras.aux), arguments) if extras.gradient else activate(x, arguments)
    amax = None if extras.amax is None else F.pad(y.abs().flatten(), (0, 1)).max()
    return Exact(y if arguments.scale_out is None else y * read(arguments.scale_out), x, amax)


def bias_gradient(arguments: Arguments, out: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """The sums of what is stored: a or b with no scale, or the rounded output."""
    source, axis = {"a": (arguments.a, -1), "b": (arguments.b, -2), "out": (out, -2)}[arguments.extras.bias_source]
    return values_of(source, dtype).sum(axis).expand(*out.shape[:-2], -1)


def compute(arguments: Arguments) -> Tensor:
    """Do a checked call with torch."""
    extras, least = arguments.extras, working_type(arguments)
    with torch.autocast(arguments.a.device.type, enabled=False):
        results = exact(arguments, least.to_real())
    out = cast(results.out, out_type(arguments)).contiguous()
    side = {"aux": None if extras.gradient else results.aux, "amax": results.amax}
    side["bias_grad"] = None if extras.bias_grad is None else bias_gradient(arguments, out, least)
    for name, value in side.items():
        if (target := getattr(extras, name)) is not None and value is not None:
            target.copy_(cast(value, type_of(name, target)))
    return out if arguments.out is None else arguments.out.copy_(out)
