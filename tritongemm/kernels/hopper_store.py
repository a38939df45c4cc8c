"""How a Hopper consumer's accumulators leave: in strips, through the epilogue, then by TMA or by plain stores."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import tma

from tritongemm.kernels.epilogue import finish
from tritongemm.kernels.gluon_names import tma_store
from tritongemm.kernels.hopper_ring import as_matrix
from tritongemm.kernels.layouts import accumulator, indices
from tritongemm.kernels.memory import store
from tritongemm.kernels.parameters import Config, Epilogue, Partials, Schedule, given
from tritongemm.kernels.schedule import Work
from tritongemm.kernels.split import meet


@gluon.jit
def make_staging(epilogue: Epilogue, config: Config) -> gl.shared_memory_descriptor:
    """Two strips, so that one fills while the other leaves."""
    dtype: gl.constexpr = epilogue.out.pointer.dtype.element_ty
    rows: gl.constexpr = config.store_width if config.store_columns else 64
    columns: gl.constexpr = 64 if config.store_columns else config.store_width
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([1, rows, columns], dtype)
    return gl.allocate_shared_memory(dtype, [2, 1, rows, columns], layout)


@gluon.jit
def _strips(x: gl.tensor, width: gl.constexpr, layout: gl.constexpr) -> gl.tuple:
    """Cut an accumulator into strips. No value moves between threads."""
    if x.shape[1] == width:
        strips = (gl.convert_layout(x, layout, assert_trivial=True),)
    else:
        left, right = gl.split(gl.permute(gl.reshape(x, (64, 2, x.shape[1] // 2)), (0, 2, 1)))
        strips = _strips(left, width, layout) + _strips(right, width, layout)
    return strips


@gluon.constexpr_function
def _row_layout(width: int, vector: int) -> gl.BlockedLayout:
    """A warp's threads side by side along a row, so that its stores coalesce however the row is aligned."""
    across = min(32, width // vector)
    return gl.BlockedLayout([1, vector], [32 // across, across], [4, 1], [1, 0])


@gluon.jit
def _write(
    values: gl.tensor,
    index: gl.constexpr,
    row: gl.tensor,
    column: gl.tensor,
    out: tma.tensor_descriptor,
    staging: gl.shared_memory_descriptor,
    epilogue: Epilogue,
    work: Work,
    config: Config,
) -> None:
    buffer = staging.index(index % 2)
    matrix = as_matrix(buffer, config.store_columns)
    if given(out):
        if index != 1:
            tma.store_wait(0 if index == 0 else 1)
        matrix.store(values)
        hopper.fence_async_shared()
        tma_store(out, [work.batch, column, row] if config.store_columns else [work.batch, row, column], buffer)
    else:
        if config.store_vector > 0:
            matrix.store(values)
            values = matrix.load(_row_layout(config.store_width, config.store_vector))
        rows, columns = indices(values)
        store(epilogue.out, values, work.batch, row + rows, column + columns, work.m, work.n)


@gluon.jit
def store_tile(
    sums: gl.tuple,
    out: tma.tensor_descriptor,
    staging: gl.shared_memory_descriptor,
    epilogue: Epilogue,
    schedule: Schedule,
    partials: Partials,
    work: Work,
    top: gl.constexpr,
    config: Config,
) -> None:
    width: gl.constexpr = config.store_width
    across: gl.constexpr = config.block_n // width
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, 16])
    strips = ()
    for piece in gl.static_range(len(sums)):
        strips += _strips(sums[piece], width, layout)
    rows, columns = indices(accumulator(width, 16, config.sums))

    is_last = work.live
    if given(partials):
        if work.slot >= 0:
            shares: gl.constexpr = config.block_m // 64 // config.slabs
            is_last, strips = meet(strips, rows, columns, partials, schedule, work, top // config.slabs, shares, config)
    if is_last:
        # The arithmetic comes before the first barrier, so that the epilogue's loads are in flight together. But where
        # ping-pong hides them, and the sums leave few registers, each strip goes by itself.
        ahead: gl.constexpr = 1 if config.pingpong and config.slabs * config.block_n >= 384 else len(strips)
        for first in gl.static_range(0, len(strips), ahead):
            corners, finished = (), ()
            for index in gl.static_range(first, first + ahead):
                row, column = work.row + 64 * (top + index // across), work.column + width * (index % across)
                # A strip that is a neighbour's goes beyond the edge, where nothing is read or stored.
                row = gl.where(column < work.own_column, gl.cdiv(work.m, 64) * 64, row)
                corners += ((row, column),)
                finished += (finish(strips[index], row + rows, column + columns, work, epilogue),)
            for index in gl.static_range(ahead):
                _write(
                    finished[index],
                    first + index,
                    corners[index][0],
                    corners[index][1],
                    out,
                    staging,
                    epilogue,
                    work,
                    config,
                )
