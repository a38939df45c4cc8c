"""Rounding and bit formats that hardware lacks, or does differently from one GPU to the next."""

import triton
import triton.language as tl


@triton.jit
def power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def all_finite(pieces: tl.tuple) -> tl.tensor:
    zero = 0.0
    for piece in tl.static_range(len(pieces)):
        zero += tl.sum(tl.sum(pieces[piece] * 0.0, 1), 0)
    return zero == 0


@triton.jit
def round_to(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """The nearest value of `dtype`, ties to even, as fp32. Finite values stay finite, except in the 16-bit types."""
    bits = x.to(tl.int32, bitcast=True)
    if dtype == "float16":
        rounded = x.to(tl.float16).to(tl.float32)
    elif dtype.bias == 127:
        cut: tl.constexpr = 23 - dtype.mantissa
        carried = bits + ((1 << cut - 1) - 1) + (bits >> cut & 1)
        # The carry would turn the largest values into Inf, and some NaNs into zero. Adding zero makes a NaN quiet, so
        # that it survives the cut.
        safe = tl.abs(x) < dtype.largest if dtype == "tf32" else x == x
        bits = tl.where(safe, carried, (x + 0.0).to(tl.int32, bitcast=True))
        rounded = (bits & -(1 << cut)).to(tl.float32, bitcast=True)
    else:
        size = tl.minimum(tl.abs(x), dtype.largest)
        exponent = tl.maximum((size.to(tl.int32, bitcast=True) >> 23) - 127, 1 - dtype.bias)
        # Beside this, fp32's last bit is worth as much as the narrow type's.
        magic = power_of_two(exponent + (23 - dtype.mantissa))
        size = size + magic - magic
        signed = (size.to(tl.int32, bitcast=True) | bits & -0x80000000).to(tl.float32, bitcast=True)
        rounded = tl.where(tl.abs(x) < float("inf"), signed, x if dtype == "float8_e5m2" else float("nan"))
    return rounded


@triton.jit
def round_to_tf32_on_hopper(x: tl.tensor) -> tl.tensor:
    """In half the instructions. Values that would round to Inf are left for the tensor cores to cut."""
    # Calling it impure keeps it beside the load. The compiler would move it to the dot, where each warp repeats it.
    rounded = tl.inline_asm_elementwise("cvt.rn.tf32.f32 $0, $1;", "=r,r", [x], tl.float32, False, 1)
    return tl.where(tl.abs(rounded) == float("inf"), x, rounded)


@triton.jit
def decode(stored: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """The value of what was loaded: itself if Triton knows its type, else fp32."""
    if stored.dtype.is_floating() or dtype.is_integer:
        value = stored
    elif dtype == "bfloat16":
        value = (stored.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    elif dtype == "float8_e8m0fnu":
        code = stored.to(tl.int32)
        value = tl.where(code == 255, 0x7FC00000, tl.maximum(code << 23, 0x400000)).to(tl.float32, bitcast=True)
    else:
        code = stored.to(tl.int32)
        sign: tl.constexpr = 1 << dtype.bits - 1
        size = code & sign - 1
        # Laid into fp32's fields, the value is too small by the difference of the biases, subnormals included.
        value = (size << 23 - dtype.mantissa | (code & sign) << 32 - dtype.bits).to(tl.float32, bitcast=True)
        value *= 2.0 ** (127 - dtype.bias)
        if dtype.is_fnuz:
            value = tl.where(code == sign, float("nan"), value)
        elif dtype == "float8_e4m3fn":
            value = tl.where(size == 0x7F, float("nan"), value)
        elif dtype == "float8_e5m2":
            value = tl.where(size < 0x7C, value, tl.where(size == 0x7C, value * float("inf"), float("nan")))
    return value


@triton.jit
def convert(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """To a type that holds the values exactly."""
    if x.dtype.is_fp8() and not dtype.is_fp16():
        x = x.to(tl.float16).to(tl.float32)  # each of these steps runs at full rate; the direct way does not
    return x.to(dtype)


@triton.jit
def _encode_fp8(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    x = round_to(x, dtype)
    size = (tl.abs(x) * 2.0 ** (dtype.bias - 127)).to(tl.int32, bitcast=True) >> 23 - dtype.mantissa
    sign = x.to(tl.int32, bitcast=True) >> 24 & 0x80
    if dtype.is_fnuz:
        code = tl.where(x == x, tl.where(size == 0, 0, size | sign), 0x80)
    else:
        code = tl.where(x == x, tl.minimum(size, 0x7C if dtype == "float8_e5m2" else 0x7E) | sign, 0x7F)
    return code


@triton.jit
def encode(x: tl.tensor, dtype: tl.constexpr, stored: tl.constexpr) -> tl.tensor:
    """Round `x` once to `dtype`, and give it as the type `stored`."""
    if dtype.is_integer and x.dtype.is_floating():
        x = tl.minimum(tl.maximum(tl.where(x == x, x, 0.0), -1.0 - dtype.largest), 0.0 + dtype.largest)
        magic: tl.constexpr = 1.5 * 2.0**x.dtype.fp_mantissa_width
        x = x + magic - magic
    elif stored.is_fp8():
        x = tl.fma(x, 0.0, x)  # the conversion would clamp Inf, which must become NaN
    elif dtype == "bfloat16" and stored.is_int():
        x = round_to(x.to(tl.float32), dtype).to(tl.int32, bitcast=True) >> 16
    elif dtype.is_fp8:
        x = _encode_fp8(x.to(tl.float32), dtype)
    return x.to(stored)
