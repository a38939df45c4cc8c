"""Overlapping a kernel's start with the end of the one before it, by Hopper's programmatic dependent launch.

Before its wait a kernel may prefetch into L2, because L2 sees whatever the last kernel still writes.
"""

import triton
import triton.language as tl
from triton.language.extra import cuda

from tritongemm.kernels.memory import address
from tritongemm.kernels.parameters import Config, View
from tritongemm.kernels.schedule import Work


@triton.jit
def await_inputs(dependent: tl.constexpr) -> None:
    """Wait for the last kernel's end. This must come before any load or store."""
    if dependent:
        cuda.gdc_wait()


@triton.jit
def release_next(dependent: tl.constexpr) -> None:
    """Let the next kernel start, and run up to its own wait."""
    if dependent:
        cuda.gdc_launch_dependents()


@triton.jit
def prefetch(pointers: tl.tensor) -> None:
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [pointers], tl.int32, False, 1)


@triton.jit
def prefetch_lines(
    view: View, work: Work, first: tl.tensor, end: tl.tensor, lines: tl.constexpr, config: Config
) -> None:
    """The first K steps of an operand's rows, from `first` on."""
    rows = first + tl.arange(0, lines.rows)[:, None] * lines.row_step
    ks = work.first_step * config.block_k + tl.arange(0, lines.ks)[None, :] * lines.k_step
    prefetch(address(view, work.batch, tl.minimum(rows, end - 1), tl.minimum(ks, work.k - 1)))


@triton.jit
def prefetch_runs(pointers: tl.tensor, sizes: tl.tensor) -> None:
    """Runs of bytes whose starts and sizes are multiples of 16."""
    code: tl.constexpr = (
        "{.reg .pred p; setp.gt.s32 p, $2, 0; @p cp.async.bulk.prefetch.L2.global [$1], $2;} mov.b32 $0, 0;"
    )
    tl.inline_asm_elementwise(code, "=r,l,r", [pointers, sizes], tl.int32, False, 1)
