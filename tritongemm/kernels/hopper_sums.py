"""The Hopper consumer's K loops. Its sums are a tuple: one accumulator for each of its slabs and each part."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language import shared_memory_descriptor as Shared
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from tritongemm.kernels.hopper_ring import Ring, Source, as_matrix, next_stage
from tritongemm.kernels.hopper_scales import RUN, load_run, run_factors, step_factors
from tritongemm.kernels.layouts import accumulator, as_words, from_words, indices
from tritongemm.kernels.memory import load_bits
from tritongemm.kernels.mending import mended
from tritongemm.kernels.parameters import Config, given
from tritongemm.kernels.schedule import Work
from tritongemm.kernels.weights import decoded, mx_scales


@gluon.jit
def _zeros(ring: Ring, config: Config) -> gl.tuple:
    sums = ()
    for _ in gl.static_range(config.slabs):
        for part in gl.static_range(len(config.parts)):
            sums += (accumulator(config.parts[part][1], 256 // ring.b[0].dtype.primitive_bitwidth, config.sums),)
    return sums


@gluon.jit
def _left(a: Source, ring: Ring, stage: gl.tensor, slab: gl.constexpr, plane: gl.constexpr, config: Config) -> Shared:
    return as_matrix(ring.a[slab].index(stage * config.planes + plane), not a.along_k)


@gluon.jit
def _right(b: Source, ring: Ring, stage: gl.tensor, part: gl.constexpr, plane: gl.constexpr, config: Config) -> Shared:
    return as_matrix(ring.b[part].index(stage * config.planes + plane), b.along_k)


@gluon.jit
def _free_last(ring: Ring, stage: gl.tensor, if_any: gl.tensor, config: Config) -> None:
    """Hand the stage before this one back to the loaders."""
    mbarrier.arrive(ring.free.index(gl.where(stage == 0, config.stages, stage) - 1), pred=if_any)


@gluon.jit
def _wait(pending: gl.constexpr, running: gl.tuple) -> gl.tuple:
    done = hopper.warpgroup_mma_wait(pending, running)
    return (done,) if len(running) == 1 else done


@gluon.jit
def _pass_turn(ring: Ring, me: gl.constexpr, config: Config) -> None:
    if config.pingpong:
        mbarrier.arrive(ring.turn.index(1 - me))


@gluon.jit
def chained_sums(
    a: Source, b: Source, ring: Ring, work: Work, stage: gl.tensor, phase: gl.tensor, top: gl.constexpr,
    me: gl.constexpr, config: Config,
) -> gl.tuple:  # fmt: skip
    """Sum inside the tensor cores, with one step always in flight."""
    parts: gl.constexpr = len(config.parts)
    running = [hopper.warpgroup_mma_init(zeros) for zeros in _zeros(ring, config)]
    for step in range(work.steps):
        mbarrier.wait(ring.full.index(stage), phase)
        issued = ()
        for piece in gl.static_range(len(running)):
            left, right = (
                _left(a, ring, stage, top + piece // parts, 0, config),
                _right(b, ring, stage, piece % parts, 0, config),
            )
            issued += (hopper.warpgroup_mma(left, right, running[piece], is_async=True),)
        running = [hopper.warpgroup_mma_init(piece) for piece in _wait(len(issued), issued)]
        _free_last(ring, stage, step > 0, config)
        stage, phase = next_stage(stage, phase, config)
    _pass_turn(ring, me, config)
    sums = _wait(0, running)
    _free_last(ring, stage, work.steps > 0, config)
    return sums


@gluon.jit
def _add(total: gl.tensor, partial: gl.tensor, factors: gl.tuple, scaled: gl.constexpr) -> gl.tensor:
    # Calling it impure keeps it here. The compiler would move it past the next wgmma, and then spill.
    factor = factors[0] * factors[1].to(gl.float32)
    code: gl.constexpr = "fma.rn.f32 $0, $1, $2, $3;" if scaled else "add.f32 $0, $1, $3;"
    return gl.inline_asm_elementwise(code, "=f,f,f,f", [partial, factor, total], gl.float32, False, 1)


@gluon.jit
def promoted_sums(
    a: Source, b: Source, ring: Ring, work: Work, stage: gl.tensor, phase: gl.tensor, top: gl.constexpr,
    me: gl.constexpr, config: Config,
) -> gl.tuple:  # fmt: skip
    """Add each step to a true fp32 total.

    While one consumer adds, the other multiplies. So each gets its next step ready while its own wgmmas run.
    """
    parts: gl.constexpr = len(config.parts)
    scaled: gl.constexpr = given(a.operand.step_scale) or given(b.operand.step_scale)
    sums = _zeros(ring, config)
    run, ahead = run_factors(load_run(a, b, work, 0, top, config)), load_run(a, b, work, RUN, top, config)
    upcoming = step_factors(b, run, work, 0, sums, config)
    mbarrier.wait(ring.full.index(stage), phase, pred=work.steps > 0)
    for following in range(1, work.steps + 1):
        if following % RUN == 0:
            run, ahead = run_factors(ahead), load_run(a, b, work, following + RUN, top, config)
        totals, factors = (), upcoming
        for piece in gl.static_range(len(sums)):
            running = hopper.warpgroup_mma_init(gl.full_like(sums[piece], 0))
            # The smallest products come first, because the tensor cores cut what they add to a larger sum.
            for order in gl.static_range(config.planes - 1, -1, -1):
                for plane in gl.static_range(order + 1):
                    left = _left(a, ring, stage, top + piece // parts, plane, config)
                    right = _right(b, ring, stage, piece % parts, order - plane, config)
                    running = hopper.warpgroup_mma(
                        left, right, running, use_acc=order < config.planes - 1 or plane > 0, is_async=True
                    )
            if piece == 0 and scaled and following < work.steps:  # a branch, so that the assembler leaves it here
                upcoming = step_factors(b, run, work, following, sums, config)
            if piece == len(sums) - 1:
                stage, phase = next_stage(stage, phase, config)
                mbarrier.wait(ring.full.index(stage), phase, pred=following < work.steps)
            partial = hopper.warpgroup_mma_wait(0, (running,))
            if piece == len(sums) - 1:
                _free_last(ring, stage, True, config)
            totals += (_add(sums[piece], partial, factors[piece], scaled),)
        sums = totals
    _pass_turn(ring, me, config)
    return sums


@gluon.constexpr_function
def _along_rows(blocks: int) -> gl.DistributedLinearLayout:
    """Every block of a thread's two rows of a slab, a row at a time, so that the compiler loads whole words."""
    registers = [[0, 1 << bit] for bit in range(blocks.bit_length() - 1)] + [[8, 0]]
    lanes = [[0, 0], [0, 0], [1, 0], [2, 0], [4, 0]]
    return gl.DistributedLinearLayout(registers, lanes, [[16, 0], [32, 0]], [], [64, blocks])


@gluon.jit
def _scale_words(a: Source, work: Work, row: gl.tensor, step: gl.tensor, config: Config) -> gl.tensor:
    """A K step's MX scales, undecoded so that nothing waits for them yet."""
    words = 0
    if given(a.operand.scale):
        count: gl.constexpr = max(config.block_k // a.scale_depth, 1)
        rows, blocks = indices(gl.full([64, count], 0, gl.int8, _along_rows(count)))
        blocks += (work.first_step + step) // max(a.scale_depth // config.block_k, 1) * count
        codes = load_bits(a.operand.scale, work.batch, row + rows, blocks, work.m, a.scale_blocks)
        words = as_words(gl.broadcast(codes, rows)[0])
    return words


@gluon.jit
def decoded_sums(
    a: Source, b: Source, ring: Ring, work: Work, stage: gl.tensor, phase: gl.tensor, top: gl.constexpr,
    me: gl.constexpr, config: Config,
) -> gl.tuple:  # fmt: skip
    """Decode narrow weights on their way to the registers, from which wgmma can take its first operand."""
    sums = _zeros(ring, config)[0]
    layout: gl.constexpr = gl.DotOperandLayout(0, sums.type.layout, 2)
    stored_layout: gl.constexpr = gl.DotOperandLayout(0, sums.type.layout, a.decoded.bits // 4)
    row = work.row + 64 * top
    ahead = _scale_words(a, work, row, 0, config)
    for step in range(work.steps):
        words, ahead = ahead, _scale_words(a, work, row, step + 1, config)
        mbarrier.wait(ring.full.index(stage), phase)
        stored = _left(a, ring, stage, top, 0, config).load(stored_layout)
        scales = mx_scales(from_words(words, words.to(gl.uint8))) if given(a.operand.scale) else None
        x = decoded(stored, scales, a.decoded, ring.b[0].dtype, False, False)
        x = gl.convert_layout(x, layout, assert_trivial=True)
        running = hopper.warpgroup_mma(x, _right(b, ring, stage, 0, 0, config), sums, is_async=True)
        sums = hopper.warpgroup_mma_wait(0, (running,))
        mbarrier.arrive(ring.free.index(stage))
        stage, phase = next_stage(stage, phase, config)
    _pass_turn(ring, me, config)
    return (sums,)


@gluon.jit
def mended_sums(a: Source, b: Source, work: Work, sums: gl.tuple, top: gl.constexpr, config: Config) -> gl.tuple:
    """TMA rounds fp32's largest values to a TF32 Inf. So sums that are not all finite are redone without it."""
    corners = ()
    for slab in gl.static_range(config.slabs):
        for part in gl.static_range(len(config.parts)):
            corners += ((work.row + 64 * (top + slab), work.column + config.parts[part][0]),)
    return mended(a.operand, b.operand, work, sums, corners, config)
