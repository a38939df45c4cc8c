"""The Hopper kernel's ring of stages in shared memory, and the warp that fills it through TMA."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language import shared_memory_descriptor as Shared
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from tritongemm.kernels.gluon_names import tma_load
from tritongemm.kernels.overlap import await_inputs, release_next
from tritongemm.kernels.parameters import Config, Guard, Schedule, given
from tritongemm.kernels.schedule import is_marked, locate


class Source(NamedTuple):
    """An operand behind TMA."""

    descriptors: Any  # of a, one for a 64-row slab; of b, one for each part of the tile's columns
    batch_step: Any  # how far the descriptor's first coordinate moves for each matrix: 0 if it is broadcast
    operand: Any  # the same memory, and its scales, for plain loads
    decoded: Any  # None, or the narrow type that the ring holds and the consumers decode
    along_k: Any


class Ring(NamedTuple):
    a: Any  # [stage, slab, plane]
    b: Any  # for each part, [stage, plane]
    full: Any
    free: Any
    turn: Any  # in ping-pong, whose turn it is at the tensor cores


@gluon.jit
def _buffers(descriptor: tma.tensor_descriptor, count: gl.constexpr) -> Shared:
    return gl.allocate_shared_memory(descriptor.dtype, [count] + descriptor.block_type.shape, descriptor.layout)


@gluon.jit
def _barriers(count: gl.constexpr, arrivals: gl.constexpr) -> Shared:
    barriers = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(count):
        mbarrier.init(barriers.index(index), count=arrivals)
    return barriers


@gluon.jit
def make_ring(a: Source, b: Source, config: Config) -> Ring:
    return Ring(
        _buffers(a.descriptors[0], config.stages * config.planes * config.block_m // 64),
        [_buffers(descriptor, config.stages * config.planes) for descriptor in b.descriptors],
        _barriers(config.stages, 1),
        _barriers(config.stages, 1 if config.pingpong else config.consumers),
        _barriers(2, 1) if config.pingpong else (),
    )


@gluon.jit
def advance(stage: gl.tensor, phase: gl.tensor, steps: gl.tensor, config: Config) -> gl.tuple:
    return (stage + steps) % config.stages, phase ^ (stage + steps) // config.stages & 1


@gluon.jit
def next_work(schedule: Schedule, guard: Guard, unit: gl.tensor, cursor: gl.tuple, config: Config) -> gl.tuple:
    """A unit's Work, whether it is this kernel's to do, and the new cursor."""
    await_inputs(config.dependent and given(config.grouping))
    work, cursor = locate(schedule, unit, cursor, config)
    await_inputs(config.dependent and not given(config.grouping))
    live = work.live
    if given(guard):
        live &= ~is_marked(guard, work)
    return work, live, cursor


@gluon.jit
def _fetch(
    source: Source, which: gl.constexpr, batch: gl.tensor, row: gl.tensor, k: gl.tensor, full: Shared, into: Shared
) -> None:
    if given(source.decoded):
        k = k // (8 // source.decoded.bits)
    tma_load(source.descriptors[which], [batch, row, k] if source.along_k else [batch, k, row], full, into)


@gluon.jit
def loader(a: Source, b: Source, ring: Ring, schedule: Schedule, guard: Guard, config: Config) -> None:
    slabs: gl.constexpr = config.block_m // 64
    b_bytes: gl.constexpr = config.block_n * config.block_k * ring.b[0].dtype.primitive_bitwidth // 8
    stage_bytes: gl.constexpr = config.planes * (slabs * a.descriptors[0].block_type.nbytes + b_bytes)
    stage, phase, cursor = 0, 1, (0, 0)
    for unit in range(gl.program_id(0), schedule.units, gl.num_programs(0)):
        work, live, cursor = next_work(schedule, guard, unit, cursor, config)
        for step in range(work.steps * live):
            k = (work.first_step + step) * config.block_k
            full = ring.full.index(stage)
            mbarrier.wait(ring.free.index(stage), phase)
            mbarrier.expect(full, stage_bytes)
            for plane in gl.static_range(config.planes):
                for slab in gl.static_range(slabs):
                    buffer = ring.a.index((stage * slabs + slab) * config.planes + plane)
                    _fetch(a, 0, work.batch * a.batch_step + plane, work.row + 64 * slab, k, full, buffer)
                for part in gl.static_range(len(config.parts)):
                    column, into = (
                        work.column + config.parts[part][0],
                        ring.b[part].index(stage * config.planes + plane),
                    )
                    _fetch(b, part, work.batch * b.batch_step + plane, column, k, full, into)
            stage, phase = advance(stage, phase, 1, config)
    # Memory would now stand idle while the last stages drain: the next kernel's prefetches fill that gap.
    release_next(config.dependent)
