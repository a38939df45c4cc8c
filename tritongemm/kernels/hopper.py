"""The Hopper GEMM: persistent and warp-specialised. One warp loads through TMA, and one or two warp groups multiply."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from tritongemm.kernels.gluon_names import tma_load
from tritongemm.kernels.hopper_store import store_tile
from tritongemm.kernels.memory import await_inputs, load
from tritongemm.kernels.parameters import Config, Epilogue, Guard, Partials, Schedule, given
from tritongemm.kernels.schedule import Work, is_marked, locate


class Source(NamedTuple):
    """An operand behind TMA."""

    descriptors: Any  # of a, one for a 64-row slab; of b, one for each part of the tile's columns
    batch_step: Any  # how far the descriptor's first coordinate moves for each matrix: 0 if it is broadcast
    step_scale: Any  # None, or a View that multiplies each K step's sums
    along_k: Any


class Ring(NamedTuple):
    """The pipeline's stages in shared memory."""

    a: Any  # [stage, slab, plane]
    b: Any  # for each part, [stage, plane]
    full: Any
    free: Any
    turn: Any  # in ping-pong, whose turn it is at the tensor cores


@gluon.jit
def _next_work(schedule: Schedule, guard: Guard, unit: gl.tensor, cursor: gl.tuple, config: Config) -> gl.tuple:
    work, cursor = locate(schedule, unit, cursor, config)
    live = work.live
    if given(guard):
        live &= ~is_marked(guard, work)
    return work, live, cursor


@gluon.jit
def _fetch(
    descriptor: tma.tensor_descriptor,
    batch: gl.tensor,
    row: gl.tensor,
    k: gl.tensor,
    along_k: gl.constexpr,
    full: gl.shared_memory_descriptor,
    buffer: gl.shared_memory_descriptor,
) -> None:
    if along_k:
        tma_load(descriptor, [batch, row, k], full, buffer)
    else:
        tma_load(descriptor, [batch, k, row], full, buffer)


@gluon.jit
def _loader(a: Source, b: Source, ring: Ring, schedule: Schedule, guard: Guard, config: Config) -> None:
    slabs: gl.constexpr = config.block_m // 64
    bits: gl.constexpr = ring.a.dtype.primitive_bitwidth
    stage_bytes: gl.constexpr = (config.block_m + config.block_n) * config.block_k * config.planes * bits // 8
    stage, phase, cursor = 0, 1, (0, 0)
    for unit in range(gl.program_id(0), schedule.units, gl.num_programs(0)):
        work, live, cursor = _next_work(schedule, guard, unit, cursor, config)
        for step in range(work.steps * live):
            k = (work.first_step + step) * config.block_k
            full = ring.full.index(stage)
            mbarrier.wait(ring.free.index(stage), phase)
            mbarrier.expect(full, stage_bytes)
            for plane in gl.static_range(config.planes):
                for slab in gl.static_range(slabs):
                    buffer = ring.a.index((stage * slabs + slab) * config.planes + plane)
                    batch = work.batch * a.batch_step + plane
                    _fetch(a.descriptors[0], batch, work.row + 64 * slab, k, a.along_k, full, buffer)
                for part in gl.static_range(len(config.parts)):
                    batch, column = work.batch * b.batch_step + plane, work.column + config.parts[part][0]
                    into = ring.b[part].index(stage * config.planes + plane)
                    _fetch(b.descriptors[part], batch, column, k, b.along_k, full, into)
            stage, phase = _advance(stage, phase, 1, config)


@gluon.jit
def _advance(stage: gl.tensor, phase: gl.tensor, steps: gl.tensor, config: Config) -> gl.tuple:
    return (stage + steps) % config.stages, phase ^ (stage + steps) // config.stages & 1


@gluon.jit
def _matrix(buffer: gl.shared_memory_descriptor, transposed: gl.constexpr) -> gl.shared_memory_descriptor:
    matrix = buffer.reshape([buffer.shape[1], buffer.shape[2]])
    return matrix.permute((1, 0)) if transposed else matrix


@gluon.jit
def _issue(
    a: Source, b: Source, ring: Ring, stage: gl.tensor, slab: gl.constexpr, part: gl.constexpr, planes: gl.tuple, sums: gl.base_value, add: gl.constexpr,
    config: Config,
) -> gl.base_value:  # fmt: skip
    """Start the wgmmas of one K step, for one slab by one part."""
    left = _matrix(ring.a.index((stage * (config.block_m // 64) + slab) * config.planes + planes[0]), not a.along_k)
    right = _matrix(ring.b[part].index(stage * config.planes + planes[1]), b.along_k)
    return hopper.warpgroup_mma(left, right, sums, use_acc=add, is_async=True)


@gluon.jit
def _wait(pending: gl.constexpr, running: gl.tuple) -> gl.tuple:
    done = hopper.warpgroup_mma_wait(pending, running)
    return (done,) if len(running) == 1 else done


@gluon.jit
def _zeros(ring: Ring, config: Config) -> gl.tuple:
    """One accumulator for each of a consumer's slabs and each part."""
    depth: gl.constexpr = 256 // ring.a.dtype.primitive_bitwidth
    sums = ()
    for _ in gl.static_range(config.slabs):
        for part in gl.static_range(len(config.parts)):
            sums += (_accumulator(config.parts[part][1], depth, config.sums),)
    return sums


@gluon.jit
def _accumulator(width: gl.constexpr, depth: gl.constexpr, dtype: gl.constexpr) -> gl.tensor:
    return gl.full([64, width], 0, dtype, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, depth]))


@gluon.jit
def _chained_sums(
    a: Source, b: Source, ring: Ring, work: Work, stage: gl.tensor, phase: gl.tensor, top: gl.constexpr, rival: gl.constexpr, config: Config
) -> gl.tuple:
    """The K loop that sums inside the tensor cores, with one step always in flight."""
    parts: gl.constexpr = len(config.parts)
    running = [hopper.warpgroup_mma_init(zeros) for zeros in _zeros(ring, config)]
    for step in range(work.steps):
        mbarrier.wait(ring.full.index(stage), phase)
        issued = ()
        for piece in gl.static_range(len(running)):
            issued += (_issue(a, b, ring, stage, top + piece // parts, piece % parts, (0, 0), running[piece], True, config),)
        running = [hopper.warpgroup_mma_init(piece) for piece in _wait(len(issued), issued)]
        mbarrier.arrive(ring.free.index((stage + config.stages - 1) % config.stages), pred=step > 0)
        stage, phase = _advance(stage, phase, 1, config)
    if config.pingpong:
        mbarrier.arrive(ring.turn.index(rival))
    sums = _wait(0, running)
    mbarrier.arrive(ring.free.index((stage + config.stages - 1) % config.stages), pred=work.steps > 0)
    return sums


@gluon.jit
def _step_scale(
    a: Source, b: Source, work: Work, k: gl.tensor, sums: gl.tensor, row: gl.tensor, first: gl.constexpr, config: Config
) -> gl.tensor:
    scale = 1.0
    if given(a.step_scale):
        rows = (row + gl.arange(0, 64, gl.SliceLayout(1, sums.type.layout)))[:, None]
        scale = load(a.step_scale, work.batch, rows, k, work.m, work.k).to(gl.float32)
    if given(b.step_scale):
        columns = work.column + first
        if b.step_scale.blocks[0] % sums.shape[1] != 0 or config.block_n % sums.shape[1] != 0:
            columns = (columns + gl.arange(0, sums.shape[1], gl.SliceLayout(0, sums.type.layout)))[None, :]
        scale *= load(b.step_scale, work.batch, columns, k, work.n, work.k).to(gl.float32)
    return scale


@gluon.jit
def _promoted_sums(
    a: Source, b: Source, ring: Ring, work: Work, stage: gl.tensor, phase: gl.tensor, top: gl.constexpr,
    rival: gl.constexpr, config: Config,
) -> gl.tuple:  # fmt: skip
    """The K loop that adds each step to a true fp32 total. While one consumer adds, the other multiplies."""
    parts: gl.constexpr = len(config.parts)
    sums = _zeros(ring, config)
    for step in range(work.steps):
        k = (work.first_step + step) * config.block_k
        scales = ()
        for piece in gl.static_range(len(sums)):
            row = work.row + 64 * (top + piece // parts)
            scales += (_step_scale(a, b, work, k, sums[piece], row, config.parts[piece % parts][0], config),)
        mbarrier.wait(ring.full.index(stage), phase)
        totals = ()
        for piece in gl.static_range(len(sums)):
            running = hopper.warpgroup_mma_init(gl.full_like(sums[piece], 0))
            # The smallest products come first, because the tensor cores cut what they add to a larger sum.
            for order in gl.static_range(config.planes - 1, -1, -1):
                for plane in gl.static_range(order + 1):
                    running = _issue(
                        a, b, ring, stage, top + piece // parts, piece % parts, (plane, order - plane), running,
                        order < config.planes - 1 or plane > 0, config,
                    )  # fmt: skip
            partial = hopper.warpgroup_mma_wait(0, (running,))
            if piece == len(sums) - 1:
                mbarrier.arrive(ring.free.index(stage))
            totals += (sums[piece] + partial * scales[piece],)
        sums = totals
        stage, phase = _advance(stage, phase, 1, config)
    if config.pingpong:
        mbarrier.arrive(ring.turn.index(rival))
    return sums


@gluon.jit
def _consumer(
    a: Source, b: Source, ring: Ring, out: tma.tensor_descriptor, staging: gl.shared_memory_descriptor, epilogue: Epilogue, schedule: Schedule,
    partials: Partials, guard: Guard, me: gl.constexpr, config: Config,
) -> None:  # fmt: skip
    top: gl.constexpr = 0 if config.pingpong else me * config.slabs
    stage, phase, cursor, taken = 0, 0, (0, 0), 0
    for unit in range(gl.program_id(0), schedule.units, gl.num_programs(0)):
        work, live, cursor = _next_work(schedule, guard, unit, cursor, config)
        if live:
            if not config.pingpong or taken % 2 == me:
                if config.pingpong:
                    mbarrier.wait(ring.turn.index(me), (taken // 2 + 1 - me) & 1)
                if config.promote:
                    sums = _promoted_sums(a, b, ring, work, stage, phase, top, 1 - me, config)
                else:
                    sums = _chained_sums(a, b, ring, work, stage, phase, top, 1 - me, config)
                store_tile(sums, out, staging, epilogue, schedule, partials, work, top, config)
            stage, phase = _advance(stage, phase, work.steps, config)
            taken += 1
    if given(out):
        tma.store_wait(0)


@gluon.jit
def _buffers(descriptor: tma.tensor_descriptor, count: gl.constexpr) -> gl.shared_memory_descriptor:
    return gl.allocate_shared_memory(descriptor.dtype, [count] + descriptor.block_type.shape, descriptor.layout)


@gluon.jit
def _barriers(count: gl.constexpr, arrivals: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(count):
        mbarrier.init(barriers.index(index), count=arrivals)
    return barriers


@gluon.jit
def _staging(epilogue: Epilogue, config: Config) -> gl.shared_memory_descriptor:
    dtype: gl.constexpr = epilogue.out.pointer.dtype.element_ty
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([1, 64, config.store_width], dtype)
    return gl.allocate_shared_memory(dtype, [2, 1, 64, config.store_width], layout)


@gluon.jit
def hopper_gemm(
    a: Source, b: Source, out: tma.tensor_descriptor, epilogue: Epilogue, schedule: Schedule, partials: Partials, guard: Guard,
    config: Config,
) -> None:  # fmt: skip
    """`out` is the output's descriptor, or None where TMA cannot write it."""
    ring = Ring(
        _buffers(a.descriptors[0], config.stages * config.planes * config.block_m // 64),
        [_buffers(descriptor, config.stages * config.planes) for descriptor in b.descriptors],
        _barriers(config.stages, 1),
        _barriers(config.stages, 1 if config.pingpong else config.consumers),
        _barriers(2, 1) if config.pingpong else (),
    )
    first = _staging(epilogue, config)
    hopper.fence_async_shared()
    await_inputs(config.dependent)
    if config.consumers == 1:
        gl.warp_specialize(
            [
                (_consumer, (a, b, ring, out, first, epilogue, schedule, partials, guard, 0, config)),
                (_loader, (a, b, ring, schedule, guard, config)),
            ],
            [1],
            [40],
        )
    else:
        second = _staging(epilogue, config)
        gl.warp_specialize(
            [
                (_consumer, (a, b, ring, out, first, epilogue, schedule, partials, guard, 0, config)),
                (_consumer, (a, b, ring, out, second, epilogue, schedule, partials, guard, 1, config)),
                (_loader, (a, b, ring, schedule, guard, config)),
            ],
            [4, 1],
            [232, 40],
        )
