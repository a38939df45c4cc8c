"""From wide values to narrow ones with scales, in the forms that `gemm` takes, and back."""

from __future__ import annotations

from math import floor, log2
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.core import DType
from tritongemm.core.arithmetic import MX
from tritongemm.core.tiling import cdiv
from tritongemm.runtime.describe import LEAST_SCALE_BLOCK
from tritongemm.runtime.elements import cast, pack, rounded, values_of
from tritongemm.runtime.packed import Packed, as_operand
from tritongemm.runtime.reference import spread_scale

_WHOLE_AXES = {"row": (1, 0), "column": (0, 1)}


class Quantized(NamedTuple):
    values: Any  # a Tensor, or Packed for fp6, bf6 and fp4
    scale: Tensor


def quantize(
    x: Tensor, dtype: Any, block: str | tuple[int, int] = "tensor", *, axis: int = -1, scale_dtype: Any = None
) -> Quantized:
    """Round x to fp8, bf8, their fnuz forms, fp6, bf6, fp4 or int8, so that values * scale is near x.

    One scale covers the "tensor", a "row", a "column", a block such as (1, 128), or with "mx" 32 values along K.
    `axis` is K, along which values are also packed: -1 for gemm's a and -2 for its b. A float32 scale takes a block's
    largest magnitude to the type's. An "e8m0" scale, the default with "mx", is the OCP microscaling spec's power of
    two. A block that holds Inf or NaN gets a NaN scale.
    """
    element = DType.parse(dtype)
    scale_type = DType.parse(scale_dtype or (DType.E8M0 if block == "mx" else DType.FP32))
    if not isinstance(x, Tensor) or not x.is_floating_point() or x.element_size() == 1:
        raise TypeError(f"x must be a float tensor of 16 bits or more, not {getattr(x, 'dtype', type(x).__name__)}")
    if element.bits > 8 or element is DType.E8M0 or scale_type not in (DType.FP32, DType.E8M0):
        raise TypeError(f"dtype must have 8 bits or fewer, with fp32 or e8m0 scales, not {element} with {scale_type}")
    if x.ndim < 2 and (block != "tensor" or element.is_packed):
        raise ValueError(f"x has the shape {tuple(x.shape)}, but blocks and packed types need a matrix")
    if axis not in (-1, -2, x.ndim - 1, x.ndim - 2):
        raise ValueError(f"axis must be one of the last two of x's {tuple(x.shape)}, not {axis}")
    axis = axis if axis < 0 else axis - x.ndim

    x = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    if block == "tensor":
        amax = x.abs().amax() if x.numel() else x.new_zeros(())
    else:
        amax = _block_maxima(x, _block_sides(block, axis))
    scale = _power_of_two_scale(amax, element) if scale_type is DType.E8M0 else _float_scale(amax, element)
    scaled = (x / _spread(scale, x.shape, x.dtype)).clamp(-element.largest, element.largest)
    if not element.is_packed:
        return Quantized(cast(scaled, element), scale)
    packed = pack(rounded(scaled, element), element, axis)
    return Quantized(packed.data.view(dtype) if dtype is torch.float4_e2m1fn_x2 else packed, scale)


def dequantize(
    values: Tensor | Packed, scale: Tensor | float | None = None, dtype: torch.dtype = torch.float32
) -> Tensor:
    """values * scale, for any operand and scale that `gemm` takes."""
    if not isinstance(values, (Tensor, Packed)):
        raise TypeError(f"values must be a Tensor or a Packed, not {type(values).__name__}; unpack quantize's pair")
    wide = values_of(as_operand(values), torch.promote_types(dtype, torch.float32))
    return (wide * _spread(scale, wide.shape, wide.dtype)).to(dtype)


def _spread(scale: Any, shape: torch.Size, dtype: torch.dtype) -> Any:
    rows, columns = (1, 1, *shape)[-2:]
    # Only b can have a scale for each column: a's columns are K.
    of_b = isinstance(scale, Tensor) and columns > 1 and scale.shape[-1:] == (columns,)
    return spread_scale("scale_b" if of_b else "scale_a", scale, (rows, columns), dtype)


def _block_sides(block: Any, axis: int) -> tuple[int, int]:
    """0 stands for a whole axis."""
    if block == "mx":
        return (1, MX.k) if axis == -1 else (MX.k, 1)
    if isinstance(block, str) and block in _WHOLE_AXES:
        return _WHOLE_AXES[block]
    sides = block if isinstance(block, (tuple, list)) and all(type(side) is int for side in block) else ()
    long = [side for side in sides if side != 1]
    if len(sides) != 2 or not long or any(side < LEAST_SCALE_BLOCK or side & side - 1 for side in long):
        raise ValueError(
            f"block must be 'tensor', 'row', 'column', 'mx', or rows and columns such as (1, 128), each 1 or a power "
            f"of two from {LEAST_SCALE_BLOCK} and not both 1; it is {block!r}"
        )
    return sides[0], sides[1]


def _block_maxima(x: Tensor, sides: tuple[int, int]) -> Tensor:
    maxima = x.abs()
    for side in sides:
        maxima = maxima.mT
        length = maxima.shape[-1]
        side = max(1, min(side or length, length))
        count = max(1, cdiv(length, side))
        maxima = F.pad(maxima, (0, count * side - length)).unflatten(-1, (count, side)).amax(-1)
    return maxima


def _float_scale(amax: Tensor, element: DType) -> Tensor:
    scale = (amax / element.largest).float().clamp(min=torch.finfo(torch.float32).tiny)
    return torch.where(scale.isfinite(), scale, torch.nan)


def _power_of_two_scale(amax: Tensor, element: DType) -> Tensor:
    """2^(floor(log2(amax)) - the type's largest exponent). E8M0's last code is NaN."""
    exponent = amax.double().frexp().exponent - 1 - floor(log2(element.largest))
    codes = torch.where(amax == 0, 0, (exponent + DType.E8M0.bias).clamp(0, 254))
    return torch.where(amax.isfinite(), codes, 255).to(torch.uint8).view(torch.float8_e8m0fnu)
