"""Narrow weights in registers, from their stored bits and MX scales to the values that the matrix unit takes."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.numbers import convert, decode, scaled_fp4_pairs
from tritongemm.kernels.parameters import View, given


@gluon.jit
def _by_block(x: gl.tensor, blocks: gl.constexpr) -> gl.tensor:
    return gl.reshape(x, (x.shape[0], blocks, x.shape[1] // blocks))


@gluon.jit
def like_scales(like: gl.tensor, blocks: gl.constexpr) -> gl.tensor:
    """A tensor with a row's `blocks` scales in the threads that hold their weights. Only its layout counts."""
    return gl.max(_by_block(like, blocks), 2)


@gluon.jit
def decoded(stored: gl.tensor, codes: gl.tensor, scale: View, narrow: gl.constexpr, dtype: gl.constexpr) -> gl.tensor:
    """`stored` is (row, K), and `codes` are its scales' bytes. With a `scale`, `dtype` is bf16."""
    scales = gl.full_like(stored, 1, dtype=dtype)
    if given(scale):
        # bf16 is the upper half of fp32, and holds every MX scale. Taking that half is quicker than converting.
        halves = (decode(codes, scale.dtype).to(gl.int32, bitcast=True) >> 16).to(gl.int16)
        scales = _by_block(scales, codes.shape[1]) * halves.to(dtype, bitcast=True)[:, :, None]
        scales = gl.convert_layout(gl.reshape(scales, stored.shape), stored.type.layout, assert_trivial=True)
    if narrow.is_packed:
        low, high = scaled_fp4_pairs(stored, scales)
        x = gl.reshape(gl.join(low, high), (stored.shape[0], 2 * stored.shape[1]))
    elif given(scale):
        x = convert(decode(stored, narrow), dtype) * scales
    else:
        x = convert(decode(stored, narrow), dtype)
    return x
