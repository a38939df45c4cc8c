"""The kernels' arguments. On the host the fields hold placeholders, and in a kernel they hold Triton values.

A tuple that holds other tuples must end with a constant of its own. Triton 3.6 otherwise loses the inner constants.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import triton.language as tl


def given(field: Any) -> Any:
    """`field is not None`, for kernels: Triton 3.6 cannot make that test of a tuple that holds None or text."""
    return tl.constexpr((field.value if isinstance(field, tl.constexpr) else field) is not None)


given.__triton_builtin__ = True  # type: ignore[attr-defined]


class View(NamedTuple):
    """A batch of matrices in memory. A float type behind an integer pointer is converted in software."""

    pointer: Any
    strides: Any  # batch, row, column; None where the matrix is broadcast
    dtype: Any
    blocks: Any = None  # the rows and columns that share one element, for scales
    packed_axis: Any = None  # 1 or 2: the axis along which fp6 or fp4 values are packed. Strides are then in bytes
    tables: Any = None  # for a list: per stride, None or each member's multiplier of it
    conjugate: Any = False


class Operand(NamedTuple):
    view: Any
    scale: Any = None  # a View that multiplies the values, before any rounding
    step_scale: Any = None  # a View that multiplies each K step's sums
    rounding: Any = None  # the narrower type that values are rounded to
    rounds_natively: Any = False  # the GPU has an instruction for that
    is_blocks: Any = False  # each complex element stands for the real block [[re, im], [-im, re]], as those of b do


class Schedule(NamedTuple):
    """The work of a launch. A unit is a whole tile or, from tile `whole` on, one of a tile's `split` parts."""

    m: Any
    n: Any
    k: Any
    batch: Any
    units: Any
    whole: Any  # None in a kernel that never splits
    split: Any
    part_steps: Any  # K steps in one part
    band: Any  # tile rows in a band of the tile order
    groups: Any = None  # "rows": each group's end. "list": three tables, of the members' multipliers of m, n and k


class Partials(NamedTuple):
    """Where the parts of split tiles meet. The counters are zero before a launch, and again after it."""

    sums: Any
    counters: Any


MARKED = tl.constexpr(0x0101)  # a byte for a misfit and a byte for a thin row


class Guard(NamedTuple):
    """Marks on the tile rows and tile columns whose values a prepared operand does not hold well enough."""

    any: Any
    rows: Any
    columns: Any
    block_m: Any
    block_n: Any


class Epilogue(NamedTuple):
    """Numbers are tuples: (value,), or (real, imaginary)."""

    out: Any
    alpha_vector: Any = None
    scale_a: Any = None
    scale_b: Any = None
    alpha: Any = None
    units: Any = None  # two Views: the powers of two that preparation took out of each row and column
    c: Any = None
    beta: Any = None
    scale_c: Any = None
    bias: Any = None
    activation: Any = None
    activation_args: Any = None
    aux: Any = None
    gradient: Any = False
    amax: Any = None
    gamma: Any = None  # scale_out as a number
    scale_out: Any = None
    dtype: Any = None  # the type that all of this is computed in


@dataclass(frozen=True)
class Lines:
    """The elements of a tile's first K steps to prefetch: a grid with one in each line of memory."""

    rows: int
    row_step: int
    ks: int
    k_step: int


class Config(NamedTuple):
    """What a GEMM kernel is compiled for."""

    block_m: int
    block_n: int
    block_k: int
    sums: Any  # the accumulators' type
    promote: bool = False  # add each K step's sums to the total outside the matrix unit
    unroll: int = 1  # parts of a split tile that are loaded at once
    grouping: str | None = None
    chiplets: int = 1
    dependent: bool = False  # launched with programmatic dependent launch
    # The portable kernel. The thin and narrow ones take a few of these
    prefetch_a: Lines | None = None
    prefetch_b: Lines | None = None
    prefetch_units: int = 0  # in a larger launch, prefetches only get in the way of loads
    precision: str | None = None  # tl.dot's input_precision
    realign_a: int | None = None  # the contiguous axis of an operand whose rows are realigned in registers
    realign_b: int | None = None
    piece_m: int = 0
    piece_n: int = 0
    math: Any = None  # the type that operands are converted to; None leaves them as they are stored
    plane_type: Any = None  # what holds the planes, if fp32 is multiplied as bf16 planes
    imprecise: int | None = None  # tl.dot's max_num_imprecise_acc
    scaled_dot: Any = None  # tl.dot_scaled's two format names
    # The Hopper kernel. The narrow one takes those of the ring and the parts, and the thin one `stages`
    stages: int = 0
    consumers: int = 0
    pingpong: bool = False
    slabs: int = 0  # 64-row slabs that one consumer holds
    parts: Any = None  # (first column, width) of each wgmma across the tile
    planes: int = 1
    scales_columns: bool = False  # b's block scale can change across an accumulator
    pull: int = 0  # with no box for b's edge, the last tiles move inward in steps of so many columns
    prefetch_bytes: int = 0
    store_width: int = 0
    store_columns: bool = False  # TMA writes a column-major output, which a swap makes of a row-major one
    store_vector: int = 0  # elements in one thread's store; 0 stores straight from the accumulators
    # The narrow kernel
    shares: int = 0  # the warps that lie along K
    scale_steps: int = 0  # K steps whose scales are loaded at once


class Preparation(NamedTuple):
    """One operand's share of a preparing launch. A program takes `block_rows` rows and one chunk of K."""

    source: Any  # an Operand
    copy: Any  # a View, whose rows are padded to 16 elements
    rows: Any
    k: Any
    padded_rows: Any
    padded_k: Any
    chunk: Any
    programs: Any
    block_rows: Any
    block_k: Any
    tops: Any = None  # (batch, chunk, row): the bits of the largest magnitude: negative on a misfit, odd if thin
    recorded: Any = None  # the chunks in `tops`
    units: Any = None  # (batch, row)
    marks: Any = None  # the Guard's rows or columns
    mark_block: Any = None
    along_k: Any = True  # of the source
