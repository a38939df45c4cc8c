"""Every element type's values and roundings, in plain torch."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from tritongemm.core import DType
from tritongemm.runtime.arguments import torch_dtype
from tritongemm.runtime.packed import Packed


@cache
def _magnitudes(dtype: DType) -> tuple[float, ...]:
    """The value of each code of a packed type whose sign bit is clear."""
    one = 1 << dtype.mantissa
    fields = (divmod(code, one) for code in range(1 << dtype.bits - 1))
    return tuple(
        (fraction / one + (exponent > 0)) * 2.0 ** (max(exponent, 1) - dtype.bias) for exponent, fraction in fields
    )


def _regroup(fields: Tensor, bits: int, new_bits: int) -> Tensor:
    """Read the last axis as a little-endian bit stream, and cut it into fields of another width."""
    word = 8 if 4 in (bits, new_bits) else 24
    shifts, new_shifts = (
        torch.arange(0, word, step, device=fields.device, dtype=torch.int32) for step in (bits, new_bits)
    )
    words = (fields.int().unflatten(-1, (fields.shape[-1] // len(shifts), len(shifts))) << shifts).sum(
        -1, True, dtype=torch.int32
    )
    return (words >> new_shifts & (1 << new_bits) - 1).flatten(-2)


def values_of(x: Tensor | Packed, dtype: torch.dtype) -> Tensor:
    if isinstance(x, Tensor):
        return (x.float() if x.element_size() == 1 else x).to(dtype)
    sizes = torch.tensor(_magnitudes(x.dtype), dtype=dtype, device=x.device)
    return torch.cat([sizes, -sizes])[_regroup(x.data.movedim(x.axis, -1), 8, x.dtype.bits)].movedim(-1, x.axis)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """The nearest values of `dtype`, ties to even, in x's own type. Only the standard float types overflow to Inf."""
    if dtype.is_integer:
        return x.double().nan_to_num(0.0).clamp(-dtype.largest - 1, dtype.largest).round()
    if dtype.bits >= 16 and dtype is not DType.TF32:
        return x.to(torch_dtype(dtype)).to(x.dtype)
    clamped = x.double().clamp(-dtype.largest, dtype.largest)
    last_bit = (clamped.frexp().exponent.long() - 1).clamp(min=1 - dtype.bias) - dtype.mantissa
    unit = (last_bit + 1023 << 52).view(torch.float64)
    nearest = ((clamped / unit).round() * unit).to(x.dtype)
    return torch.where(x.isfinite(), nearest, x if dtype in (DType.TF32, DType.E5M2) else torch.nan)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Round once and store, as the kernels do."""
    return (rounded(x, dtype) if dtype.bits < 16 or dtype.is_integer else x).to(torch_dtype(dtype))


def pack(x: Tensor, dtype: DType, axis: int = -1) -> Packed:
    """Round to fp6 or fp4, which have no Inf or NaN: Inf becomes the largest value, and NaN zero."""
    if x.shape[axis] * dtype.bits % 8:
        raise ValueError(
            f"{x.shape[axis]} values of {dtype} are no whole number of bytes; the shape is {tuple(x.shape)}"
        )
    nearest = rounded(x.movedim(axis, -1).float().nan_to_num(0.0), dtype).contiguous()
    codes = torch.searchsorted(nearest.new_tensor(_magnitudes(dtype)), nearest.abs()) | nearest.signbit() * (
        1 << dtype.bits - 1
    )
    return Packed(_regroup(codes, dtype.bits, 8).to(torch.uint8).movedim(-1, axis), dtype, axis)
