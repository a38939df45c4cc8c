"""Reading 16-bit matrices whose rows start anywhere, in aligned chunks of 16 bytes. For NVIDIA's GPUs.

Each run of eight values lies in two chunks, and is shifted out of them in registers. The chunks reach up to 14 bytes
past a matrix's ends, so the first and last matrices of a batch must not be read this way.
"""

import triton
import triton.language as tl

from tritongemm.kernels.memory import address
from tritongemm.kernels.parameters import View

# $4 to $11 are the two chunks' words, $12 the values to skip, and $13 the bits to keep.
_SHIFT = tl.constexpr("""{
    .reg .b32 t, w<6>; .reg .pred p;
    and.b32 t, $12, 4; setp.ne.u32 p, t, 0;
    selp.b32 w0, $6, $4, p; selp.b32 w1, $7, $5, p; selp.b32 w2, $8, $6, p;
    selp.b32 w3, $9, $7, p; selp.b32 w4, $10, $8, p; selp.b32 w5, $11, $9, p;
    and.b32 t, $12, 2; setp.ne.u32 p, t, 0;
    selp.b32 w0, w1, w0, p; selp.b32 w1, w2, w1, p; selp.b32 w2, w3, w2, p;
    selp.b32 w3, w4, w3, p; selp.b32 w4, w5, w4, p;
    shl.b32 t, $12, 4;
    shf.r.wrap.b32 $0, w0, w1, t; shf.r.wrap.b32 $1, w1, w2, t;
    shf.r.wrap.b32 $2, w2, w3, t; shf.r.wrap.b32 $3, w3, w4, t;
}""")
_TRIM = tl.constexpr(
    "".join(
        f"{{.reg .b32 t; sub.s32 t, $13, {32 * i}; max.s32 t, t, 0; bmsk.clamp.b32 t, 0, t; and.b32 ${i}, ${i}, t;}}"
        for i in range(4)
    )
)


@triton.jit
def _words(rows: tl.tensor, chunks: tl.tensor, width: tl.constexpr) -> tl.tuple:
    """The four words of each of a row's first `chunks`, and zeros beyond."""
    words = tl.arange(0, width // 2)[None, :]
    x = tl.load(rows + words, words < chunks * 4, 0)
    even, odd = tl.split(tl.reshape(x, (x.shape[0], width // 8, 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def _runs(
    base: tl.tensor, starts: tl.tensor, inside: tl.tensor, length: tl.tensor, width: tl.constexpr, trims: tl.constexpr
) -> tl.tensor:
    """`width` values from each of `starts`: zeros unless `inside` and, if it `trims`, past `length`."""
    starts += (base.to(tl.int64) & 15).to(tl.int32) >> 1
    aligned = tl.multiple_of((base.to(tl.int64) & -16).to(tl.pointer_type(tl.uint32)), 16)
    rows, skip = aligned + (starts >> 3) * 4, starts & 7
    chunks = tl.where(inside & (length > 0), length + skip + 7 >> 3, 0)
    kept = 16 * tl.minimum(length, width) - 128 * tl.arange(0, width // 8)[None, :]
    pairs = tl.inline_asm_elementwise(
        _SHIFT + _TRIM if trims else _SHIFT,
        "=&r,=&r,=&r,=&r,r,r,r,r,r,r,r,r,r,r",
        _words(rows, chunks, width) + _words(rows + 4, chunks - 1, width) + (skip, kept),
        (tl.uint32, tl.uint32, tl.uint32, tl.uint32),
        True,
        1,
    )
    x = tl.join(tl.join(pairs[0], pairs[2]), tl.join(pairs[1], pairs[3]))
    x = tl.join(x.to(tl.uint16), (x >> 16).to(tl.uint16))
    return tl.reshape(x, (starts.shape[0], width)).to(base.dtype.element_ty, bitcast=True)


@triton.jit
def load_realigned(
    view: View, batch: tl.tensor, row: tl.tensor, m: tl.tensor, start: tl.tensor, k: tl.tensor, height: tl.constexpr,
    depth: tl.constexpr, axis: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One K step of some rows, with zeros past `k`. Rows past `m` hold anything. The view is contiguous on `axis`."""
    base = address(view, batch, row, start)
    if axis == 2:
        rows = tl.arange(0, height)[:, None]
        x = _runs(base, rows * view.strides[1], rows < m - row, k - start, depth, True)
    else:
        ks = tl.arange(0, depth)[:, None]
        x = _runs(base, ks * view.strides[2], ks < k - start, m - row, height, False).T
    return x
