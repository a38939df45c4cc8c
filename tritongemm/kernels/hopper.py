"""The Hopper GEMM: persistent and warp-specialised. Two warps load through TMA, and one or two warp groups multiply."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language import shared_memory_descriptor as Shared
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from tritongemm.kernels.hopper_ring import Ring, Source, advance, loader, make_ring, next_work
from tritongemm.kernels.hopper_store import make_staging, store_tile
from tritongemm.kernels.hopper_sums import chained_sums, decoded_sums, mended_sums, promoted_sums
from tritongemm.kernels.layouts import indices
from tritongemm.kernels.memory import address
from tritongemm.kernels.overlap import prefetch_runs
from tritongemm.kernels.parameters import Config, Epilogue, Guard, Partials, Schedule, given
from tritongemm.kernels.schedule import locate


@gluon.jit
def _prefetch(a: Source, schedule: Schedule, config: Config) -> None:
    """The start of the first tile's rows of a: one run for each thread, so two for each row of a slab."""
    work, _ = locate(schedule, gl.program_id(0), (0, 0), config)
    rows, halves = indices(gl.full([64, 2], 0, gl.int8, gl.BlockedLayout([1, 1], [16, 2], [4, 1], [1, 0])))
    bits: gl.constexpr = a.operand.view.dtype.bits
    start = work.first_step * (config.block_k * bits // 8) + halves * config.prefetch_bytes
    sizes = gl.minimum(work.k // (128 // bits) * 16 - start, config.prefetch_bytes)
    row_starts = address(a.operand.view, work.batch, work.row + rows, 0).to(gl.pointer_type(gl.int8))
    prefetch_runs(row_starts + start, gl.where(work.row + rows < work.m, sizes, 0))


@gluon.jit
def _consumer(
    a: Source, b: Source, ring: Ring, out: tma.tensor_descriptor, staging: Shared, epilogue: Epilogue,
    schedule: Schedule, partials: Partials, guard: Guard, me: gl.constexpr, config: Config,
) -> None:  # fmt: skip
    top: gl.constexpr = 0 if config.pingpong else me * config.slabs
    if me == 0 and config.prefetch_bytes > 0:
        _prefetch(a, schedule, config)
    stage, phase, cursor, taken = 0, 0, (0, 0), 0
    for unit in range(gl.program_id(0), schedule.units, gl.num_programs(0)):
        work, live, cursor = next_work(schedule, guard, unit, cursor, config)
        if live:
            if not config.pingpong or taken % 2 == me:
                if config.pingpong:
                    mbarrier.wait(ring.turn.index(me), (taken // 2 + 1 - me) & 1)
                if given(a.decoded):
                    sums = decoded_sums(a, b, ring, work, stage, phase, top, me, config)
                elif config.promote:
                    sums = promoted_sums(a, b, ring, work, stage, phase, top, me, config)
                else:
                    sums = chained_sums(a, b, ring, work, stage, phase, top, me, config)
                if given(a.operand.rounding) or given(b.operand.rounding):
                    sums = mended_sums(a, b, work, sums, top, config)
                store_tile(sums, out, staging, epilogue, schedule, partials, work, top, config)
            stage, phase = advance(stage, phase, work.steps, config)
            taken += 1
    if given(out):
        tma.store_wait(0)


@gluon.jit
def hopper_gemm(
    a: Source, b: Source, out: tma.tensor_descriptor, epilogue: Epilogue, schedule: Schedule, partials: Partials,
    guard: Guard, config: Config,
) -> None:  # fmt: skip
    """`out` is the output's descriptor, or None where TMA cannot write it."""
    ring, first = make_ring(a, b, config), make_staging(epilogue, config)
    hopper.fence_async_shared()
    if config.consumers == 1:
        gl.warp_specialize(
            [
                (_consumer, (a, b, ring, out, first, epilogue, schedule, partials, guard, 0, config)),
                (loader, (a, False, ring, schedule, guard, config)),
                (loader, (b, True, ring, schedule, guard, config)),
            ],
            [1, 1],
            [40, 40],
        )
    else:
        second = make_staging(epilogue, config)
        gl.warp_specialize(
            [
                (_consumer, (a, b, ring, out, first, epilogue, schedule, partials, guard, 0, config)),
                (_consumer, (a, b, ring, out, second, epilogue, schedule, partials, guard, 1, config)),
                (loader, (a, False, ring, schedule, guard, config)),
                (loader, (b, True, ring, schedule, guard, config)),
            ],
            [4, 1, 1],
            [232, 40, 40],
        )
