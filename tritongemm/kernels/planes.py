"""fp32 as the sum of three bf16 planes, and its product as six of theirs."""

import triton
import triton.language as tl


@triton.jit
def as_planes(x: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    """The planes of fp32 values, largest first, and whether their sum is the value.

    `dtype` holds them. The interpreter, which has no bf16, asks for fp32.
    """
    planes, rest = (), x
    for _ in tl.static_range(3):
        bits = rest.to(tl.int32, bitcast=True) + 0x8000 & -0x10000  # the conversion instruction is four times slower
        planes += (((bits >> 16).to(tl.int16) if dtype.is_bf16() else bits).to(dtype, bitcast=True),)
        rest -= bits.to(tl.float32, bitcast=True)
    # Past 2^63, a first plane that was rounded up could overflow a product that should be finite.
    return planes, (rest == 0) & (tl.abs(x) < 2.0**63)


@triton.jit
def _or_nan(x: tl.tensor, dtype: tl.constexpr) -> tl.tuple:
    planes, fits = as_planes(x, dtype)
    return planes[0], planes[1], tl.where(fits, planes[2], float("nan"))


@triton.jit
def multiply_planes(a: tl.tensor, b: tl.tensor, sums: tl.tensor, dtype: tl.constexpr, dot: tl.constexpr) -> tl.tensor:
    """Add the product of fp32 values, smallest planes first. A value that the planes do not hold makes the sums NaN."""
    a_planes, b_planes, total = _or_nan(a, dtype), _or_nan(b, dtype), tl.where(False, sums, 0.0)
    for order in tl.static_range(2, -1, -1):
        for plane in tl.static_range(order + 1):
            total = dot(a_planes[plane], b_planes[order - plane], total)
    return tl.fma(total, 1.0, sums)  # the compiler would fold a plain sum back into the dot
