"""Narrow weights in registers, from their stored bits and MX scales to the values that the matrix unit takes.

This is `numbers.decode` for both halves of a register at once, on Hopper. Its instructions bound the speed of fp4.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.layouts import by_block, spread
from tritongemm.kernels.numbers import convert, decode
from tritongemm.kernels.parameters import given

# The sign and the three other bits of two fp4 values, in the fields of two bf16. There they are `_LIFT` too small.
_FIELDS = gl.constexpr(0x81C081C0 - (1 << 32))
_LIFT = gl.constexpr(2.0**126)


@gluon.jit
def like_scales(like: gl.tensor, blocks: gl.constexpr) -> gl.tensor:
    """A tensor with a row's `blocks` scales in the threads that hold their weights. Only its layout counts."""
    return gl.max(by_block(like, blocks), 2)


@gluon.jit
def mx_scales(codes: gl.tensor) -> gl.tensor:
    """A code is a bf16's exponent. But 0 stands for a subnormal, and 255 for NaN, which is Inf times zero."""
    code: gl.constexpr = """{
        .reg .b32 x, y, least, zero; mov.b32 least, 0x00400040; mov.b32 zero, 0;
        prmt.b32 x, $2, 0, 0x4140; shl.b32 x, x, 7; max.u16x2 x, x, least;
        prmt.b32 y, $2, 0, 0x4342; shl.b32 y, y, 7; max.u16x2 y, y, least;
        fma.rn.bf16x2 $0, x, zero, x; fma.rn.bf16x2 $1, y, zero, y;
    }"""
    return gl.inline_asm_elementwise(code, "=r,=r,r", [codes], gl.bfloat16, True, 4)


@gluon.jit
def large_scales(codes: gl.tensor) -> gl.tensor:
    """Nonzero in every fourth place where one of four scales is above 2, and so cannot be lifted in a bf16."""
    code: gl.constexpr = """{
        .reg .b32 x; and.b32 x, $4, 0x7F7F7F7F; add.u32 x, x, 0x7F7F7F7F; lop3.b32 $0, x, $4, 0x80808080, 0x80;
        mov.b32 $1, 0; mov.b32 $2, 0; mov.b32 $3, 0;
    }"""
    return gl.inline_asm_elementwise(code, "=r,=r,=r,=r,r", [codes], gl.uint32, True, 4)


@gluon.jit
def in_decoded_order(x: gl.tensor) -> gl.tensor:
    """The columns of `x`, in the order that fp4 values come out of their words: 0, 4, 1, 5, 2, 6, 3, 7."""
    return gl.reshape(gl.permute(gl.reshape(x, (x.shape[0], x.shape[1] // 8, 2, 4)), (0, 1, 3, 2)), x.shape)


@gluon.jit
def _moved_to_fields(stored: gl.tensor, in_words: gl.constexpr) -> gl.tensor:
    """For each byte, a word with two values at `_FIELDS` and junk elsewhere."""
    if in_words:
        # One selection parts the signs of four values from their other bits, by as much as the fields lie apart.
        code: gl.constexpr = """{
            .reg .b32 rest, signs; shl.b32 rest, $4, 2; shl.b32 signs, $4, 8;
            lop3.b32 $1, rest, signs, 0x01DC01DC, 0xE4; shl.b32 $0, $1, 4;
            shr.u32 rest, $4, 6; lop3.b32 $3, rest, $4, 0x01DC01DC, 0xE4; shl.b32 $2, $3, 4;
        }"""
        words = gl.inline_asm_elementwise(code, "=r,=r,=r,=r,r", [stored], gl.int32, True, 4)
    else:
        # Multiplications make copies. A signed load extends the upper value's sign for nothing, and the additions
        # keep it from the other fields.
        byte = stored.to(gl.int8, bitcast=True).to(gl.int32)
        words = byte * 0x40040 + 0x4000 | byte * 0x1000 + 0x80000
    return words


@gluon.jit
def _times(pairs: gl.tensor, factors: gl.tensor) -> gl.tensor:
    code: gl.constexpr = "{.reg .b32 both; mov.b32 both, {$2, $2}; mul.rn.bf16x2 $0, $1, both;}"
    return gl.inline_asm_elementwise(code, "=r,r,h", [pairs, factors], gl.uint32, True, 1)


@gluon.jit
def _scaled_fp4(stored: gl.tensor, scales: gl.tensor, in_words: gl.constexpr, small: gl.constexpr) -> gl.tensor:
    pairs = _moved_to_fields(stored, in_words) & _FIELDS
    if given(scales) and small:
        pairs = _times(pairs, spread(scales * gl.full_like(scales, _LIFT), stored))
    else:
        pairs = _times(pairs, gl.full_like(stored, _LIFT, dtype=gl.bfloat16))
        if given(scales):
            pairs = _times(pairs, spread(scales, stored))
    halves = gl.join(pairs.to(gl.uint16), (pairs >> 16).to(gl.uint16))
    return gl.reshape(halves.to(gl.bfloat16, bitcast=True), (stored.shape[0], 2 * stored.shape[1]))


@gluon.jit
def decoded(
    stored: gl.tensor, scales: gl.tensor, narrow: gl.constexpr, dtype: gl.constexpr, in_words: gl.constexpr,
    small: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """`stored` is (row, K). `scales` are None, or its blocks'; `dtype` is then bf16, and `small` says none is large.

    `in_words` says that a thread's bytes came four to a register, and not one by one. fp4 is then `in_decoded_order`.
    """
    if narrow.is_packed:
        x = _scaled_fp4(stored, scales, in_words, small)
    else:
        x = convert(decode(stored, narrow), dtype)
        if given(scales):
            x *= spread(scales, stored)
    return x
