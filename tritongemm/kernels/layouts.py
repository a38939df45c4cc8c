"""Indices for Gluon's tensors, which each lie in the threads in a way of their own."""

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


def in_layout_of(x: Any, like: Any, _semantic: Any = None) -> Any:
    """For code that both languages share: Gluon must be told a layout, and Triton has none."""
    return _semantic.convert_layout(x, like.type.layout) if hasattr(like.type, "layout") else x


in_layout_of.__triton_builtin__ = True  # type: ignore[attr-defined]
