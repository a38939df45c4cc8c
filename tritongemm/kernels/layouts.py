"""Indices and rearrangements for Gluon's tensors, which each lie in the threads in a way of their own."""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def indices(like: gl.tensor) -> gl.tuple:
    """The rows and the columns of a matrix that has the shape and layout of `like`."""
    layout: gl.constexpr = like.type.layout
    rows = gl.arange(0, like.shape[0], gl.SliceLayout(1, layout))
    return rows[:, None], gl.arange(0, like.shape[1], gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def accumulator(width: gl.constexpr, depth: gl.constexpr, dtype: gl.constexpr) -> gl.tensor:
    """Zeros for a wgmma's sums."""
    return gl.full([64, width], 0, dtype, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, depth]))


@gluon.jit
def by_block(x: gl.tensor, blocks: gl.constexpr) -> gl.tensor:
    return gl.reshape(x, (x.shape[0], blocks, x.shape[1] // blocks))


@gluon.jit
def spread(x: gl.tensor, like: gl.tensor) -> gl.tensor:
    """Each value repeated over its block of a row of `like`. No value moves between threads."""
    blocks = by_block(gl.full_like(like, 0, dtype=x.dtype), x.shape[1])
    x = gl.convert_layout(x, gl.SliceLayout(2, blocks.type.layout), assert_trivial=True)
    x, _ = gl.broadcast(x[:, :, None], blocks)
    return gl.convert_layout(gl.reshape(x, like.shape), like.type.layout, assert_trivial=True)


@gluon.jit
def as_words(x: gl.tensor) -> gl.tensor:
    """8- or 16-bit values packed into every fourth or second place, for a loop to carry what it has loaded ahead.

    The compiler would give each value a register of its own.
    """
    count: gl.constexpr = 32 // x.dtype.primitive_bitwidth
    if count == 4:
        code: gl.constexpr = "mov.b32 $0, $4; mov.b32 $1, 0; mov.b32 $2, 0; mov.b32 $3, 0;"
        x = gl.inline_asm_elementwise(code, "=r,=r,=r,=r,r", [x], gl.int32, True, 4)
    else:
        x = gl.inline_asm_elementwise("mov.b32 $0, $2; mov.b32 $1, 0;", "=r,=r,r", [x], gl.int32, True, 2)
    return x


@gluon.jit
def from_words(words: gl.tensor, like: gl.tensor) -> gl.tensor:
    """The inverse of `as_words`, in the type of `like`."""
    count: gl.constexpr = 32 // like.dtype.primitive_bitwidth
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r" + ",r" * count, [words], like.dtype, True, count)


def in_layout_of(x: Any, like: Any, _semantic: Any = None) -> Any:
    """For code that both languages share: Gluon must be told a layout, and Triton has none."""
    return _semantic.convert_layout(x, like.type.layout) if hasattr(like.type, "layout") else x


in_layout_of.__triton_builtin__ = True  # type: ignore[attr-defined]
