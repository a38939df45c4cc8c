"""Narrow weights in registers, from their stored bits and MX scales to the values that the matrix unit takes.

This is `numbers.decode` for both halves of a register at once, on Hopper. Its instructions bound the speed of fp4.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.layouts import by_block, spread
from tritongemm.kernels.numbers import convert, decode
from tritongemm.kernels.parameters import View, given

# The sign and the three other bits of two fp4 values, in the fields of two bf16. There they are 2^126 too small.
_FIELDS = gl.constexpr(0x81C081C0 - (1 << 32))


@gluon.jit
def like_scales(like: gl.tensor, blocks: gl.constexpr) -> gl.tensor:
    """A tensor with a row's `blocks` scales in the threads that hold their weights. Only its layout counts."""
    return gl.max(by_block(like, blocks), 2)


@gluon.jit
def _mx_scales(codes: gl.tensor) -> gl.tensor:
    """A code is a bf16's exponent. But 0 stands for a subnormal, and 255 for NaN, which is Inf times zero."""
    code: gl.constexpr = """{
        .reg .b32 x, y, least, zero; mov.b32 least, 0x00400040; mov.b32 zero, 0;
        prmt.b32 x, $2, 0, 0x4140; shl.b32 x, x, 7; max.u16x2 x, x, least;
        prmt.b32 y, $2, 0, 0x4342; shl.b32 y, y, 7; max.u16x2 y, y, least;
        fma.rn.bf16x2 $0, x, zero, x; fma.rn.bf16x2 $1, y, zero, y;
    }"""
    return gl.inline_asm_elementwise(code, "=r,=r,r", [codes], gl.bfloat16, True, 4)


@gluon.jit
def _copied_to_fields(stored: gl.tensor, in_words: gl.constexpr) -> gl.tensor:
    """For each byte, a word with its bits at `_FIELDS` and junk elsewhere. Multiplications make the copies."""
    if in_words:
        code: gl.constexpr = """{
            .reg .b32 low, high;
            and.b32 low, $4, 0x0F0F0F0F; shr.u32 high, $4, 4; and.b32 high, high, 0x0F0F0F0F;
            prmt.b32 $0, low, high, 0x8480; prmt.b32 $1, low, high, 0x8581;
            prmt.b32 $2, low, high, 0x8682; prmt.b32 $3, low, high, 0x8783;
        }"""
        words = gl.inline_asm_elementwise(code, "=r,=r,=r,=r,r", [stored], gl.int32, True, 4) * 0x1040
    else:
        # A signed load extends the upper value's sign for nothing. The additions keep it from the other fields.
        byte = stored.to(gl.int8, bitcast=True).to(gl.int32)
        words = byte * 0x40040 + 0x4000 | byte * 0x1000 + 0x80000
    return words


@gluon.jit
def _scaled_fp4(stored: gl.tensor, scales: gl.tensor, in_words: gl.constexpr) -> gl.tensor:
    code: gl.constexpr = """{
        .reg .b32 x, scale; mov.b32 x, 0x7E807E80; mov.b32 scale, {$2, $2};
        mul.rn.bf16x2 x, $1, x; mul.rn.bf16x2 $0, x, scale;
    }"""
    small = _copied_to_fields(stored, in_words) & _FIELDS
    pairs = gl.inline_asm_elementwise(code, "=r,r,h", [small, scales], gl.uint32, True, 1)
    halves = gl.join(pairs.to(gl.uint16), (pairs >> 16).to(gl.uint16))
    return gl.reshape(halves.to(gl.bfloat16, bitcast=True), (stored.shape[0], 2 * stored.shape[1]))


@gluon.jit
def decoded(
    stored: gl.tensor, codes: gl.tensor, scale: View, narrow: gl.constexpr, dtype: gl.constexpr, in_words: gl.constexpr
) -> gl.tensor:
    """`stored` is (row, K), and `codes` are its scales' bytes. With a `scale`, `dtype` is bf16.

    `in_words` says that a thread's bytes came four to a register, and not one by one.
    """
    scales = spread(_mx_scales(codes), stored) if given(scale) else gl.full_like(stored, 1, dtype=dtype)
    if narrow.is_packed:
        x = _scaled_fp4(stored, scales, in_words)
    elif given(scale):
        x = convert(decode(stored, narrow), dtype) * scales
    else:
        x = convert(decode(stored, narrow), dtype)
    return x
