"""The Hopper and narrow kernels' ring of stages in shared memory, and the two warps that fill it through TMA."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language import shared_memory_descriptor as Shared
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from tritongemm.kernels.gluon_names import tma_load
from tritongemm.kernels.overlap import await_inputs, release_next
from tritongemm.kernels.parameters import Config, Guard, Schedule, given
from tritongemm.kernels.schedule import Work, is_marked, locate


class Source(NamedTuple):
    """An operand behind TMA. A tile's rows of it come in pieces: the slabs of a, or the parts of b."""

    descriptors: Any  # one for each piece, or one for all
    edges: Any  # None, or the same with boxes that stop at the last row: TMA fills zeros far more slowly than it loads
    rounding: Any  # what the rows at an edge are rounded up to: `grain`, where the launch can pass such boxes
    batch_step: Any  # how far the descriptor's first coordinate moves for each matrix: 0 if it is broadcast
    operand: Any  # the same memory, and its scales, for plain loads
    pieces: Any  # each one's first row, height and descriptor
    decoded: Any  # None, or the narrow type that the ring holds and the consumers decode
    scale_blocks: Any  # for decoded weights with scales, which are then indexed by block: how many lie along K
    scale_depth: Any  # and the K of each
    grain: Any  # a box at an edge has a multiple of so many rows
    along_k: Any


class Ring(NamedTuple):
    a: Any  # for each piece, [stage, plane]
    b: Any
    full: Any
    free: Any
    turn: Any  # in ping-pong, whose turn it is at the tensor cores


@gluon.jit
def _buffers(source: Source, config: Config) -> gl.tuple:
    buffers = ()
    for piece in gl.static_range(len(source.pieces)):
        descriptor = source.descriptors[source.pieces[piece][2]]
        buffers += (
            gl.allocate_shared_memory(
                descriptor.dtype, [config.stages * config.planes] + descriptor.block_type.shape, descriptor.layout
            ),
        )
    return buffers


@gluon.jit
def _barriers(count: gl.constexpr, arrivals: gl.constexpr) -> Shared:
    barriers = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(count):
        mbarrier.init(barriers.index(index), count=arrivals)
    return barriers


@gluon.jit
def make_ring(a: Source, b: Source, config: Config) -> Ring:
    return Ring(
        _buffers(a, config),
        _buffers(b, config),
        _barriers(config.stages, 2),
        _barriers(config.stages, 1 if config.pingpong else config.consumers),
        _barriers(2, 1) if config.pingpong else (),
    )


@gluon.jit
def as_matrix(buffer: Shared, transposed: gl.constexpr) -> Shared:
    matrix = buffer.reshape([buffer.shape[1], buffer.shape[2]])
    return matrix.permute((1, 0)) if transposed else matrix


@gluon.jit
def advance(stage: gl.tensor, phase: gl.tensor, steps: gl.tensor, config: Config) -> gl.tuple:
    return (stage + steps) % config.stages, phase ^ (stage + steps) // config.stages & 1


@gluon.jit
def next_stage(stage: gl.tensor, phase: gl.tensor, config: Config) -> gl.tuple:
    """`advance` by one, with no division."""
    wraps = stage == config.stages - 1
    return gl.where(wraps, 0, stage + 1), phase ^ wraps.to(gl.int32)


@gluon.jit
def next_work(schedule: Schedule, guard: Guard, unit: gl.tensor, cursor: gl.tuple, config: Config) -> gl.tuple:
    """A unit's Work, whether it is this kernel's to do, and the new cursor."""
    await_inputs(config.dependent and given(config.grouping))
    work, cursor = locate(schedule, unit, cursor, config)
    # None of these is negative. The assembler would move a wait that it need not test ahead of their divisions.
    if work.batch | work.row | work.column | work.first_step | work.steps >= 0:
        await_inputs(config.dependent and not given(config.grouping))
    live = work.live
    if given(guard):
        live &= ~is_marked(guard, work)
    return work, live, cursor


@gluon.jit
def _expect(
    full: Shared, rows: gl.tensor, row_bytes: gl.constexpr, least: gl.constexpr, most: gl.constexpr, grain: gl.constexpr
) -> None:
    """Gluon can expect only a constant number of bytes, so this searches the range for `rows`."""
    middle: gl.constexpr = (least + most) // (2 * grain) * grain
    if least == most:
        mbarrier.expect(full, most * row_bytes)
    elif rows <= middle:
        _expect(full, rows, row_bytes, least, middle, grain)
    else:
        _expect(full, rows, row_bytes, middle + grain, most, grain)


@gluon.jit
def _fill(
    source: Source, buffers: gl.tuple, ring: Ring, work: Work, row: gl.tensor, rows: gl.tensor, steps: gl.tensor,
    stage: gl.tensor, phase: gl.tensor, at_edge: gl.constexpr, config: Config,
) -> None:  # fmt: skip
    """Load a tile's K steps. At an edge only `rows` come: the others hold stale values, whose sums are not stored."""
    side: gl.constexpr = source.pieces[-1][0] + source.pieces[-1][1]
    row_bytes: gl.constexpr = config.planes * source.descriptors[0].block_type.nbytes // source.pieces[0][1]
    depth: gl.constexpr = buffers[0].shape[3 if source.along_k else 2]
    for k in range(work.first_step * depth, (work.first_step + steps) * depth, depth):
        full = ring.full.index(stage)
        mbarrier.wait(ring.free.index(stage), phase)
        _expect(full, rows, row_bytes, source.grain if at_edge else side, side, source.grain)
        for plane in gl.static_range(config.planes):
            batch = work.batch * source.batch_step + plane
            for piece in gl.static_range(len(buffers)):
                first, into = row + source.pieces[piece][0], buffers[piece].index(stage * config.planes + plane)
                corner = [batch, first, k] if source.along_k else [batch, k, first]
                whole = not at_edge or rows >= source.pieces[piece][0] + source.pieces[piece][1]
                tma_load(source.descriptors[source.pieces[piece][2]], corner, full, into, pred=whole)
                if at_edge:
                    cut = ~whole & (rows > source.pieces[piece][0])
                    tma_load(source.edges[source.pieces[piece][2]], corner, full, into, pred=cut)
        stage, phase = next_stage(stage, phase, config)


@gluon.jit
def loader(source: Source, is_b: gl.constexpr, ring: Ring, schedule: Schedule, guard: Guard, config: Config) -> None:
    side: gl.constexpr = config.block_n if is_b else config.block_m
    buffers = ring.b if is_b else ring.a
    stage, phase, cursor = 0, 1, (0, 0)
    for unit in range(gl.program_id(0), schedule.units, gl.num_programs(0)):
        work, live, cursor = next_work(schedule, guard, unit, cursor, config)
        row, steps = work.column if is_b else work.row, work.steps * live
        rows = (work.n if is_b else work.m) - row + source.rounding - 1 & -source.rounding
        if given(source.edges) and rows < side:
            _fill(source, buffers, ring, work, row, rows, steps, stage, phase, True, config)
        else:
            _fill(source, buffers, ring, work, row, rows, steps, stage, phase, False, config)
        stage, phase = advance(stage, phase, steps, config)
    # Memory would now stand idle while the last stages drain: the next kernel's prefetches fill that gap.
    release_next(config.dependent)
