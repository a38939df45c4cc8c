"""The Hopper consumer's K loops. Its sums are a tuple: one accumulator for each of its slabs and each part."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language import shared_memory_descriptor as Shared
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from tritongemm.kernels.hopper_ring import Ring, Source, advance
from tritongemm.kernels.memory import load, load_bits, load_operand
from tritongemm.kernels.numbers import all_finite, convert, decode, scaled_fp4_pairs
from tritongemm.kernels.parameters import Config, given
from tritongemm.kernels.schedule import Work


@gluon.jit
def indices(width: gl.constexpr, layout: gl.constexpr) -> gl.tuple:
    """The rows and columns of a slab."""
    return gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None], gl.arange(0, width, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def _accumulator(width: gl.constexpr, depth: gl.constexpr, dtype: gl.constexpr) -> gl.tensor:
    return gl.full([64, width], 0, dtype, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, depth]))


@gluon.jit
def _zeros(ring: Ring, config: Config) -> gl.tuple:
    sums = ()
    for _ in gl.static_range(config.slabs):
        for part in gl.static_range(len(config.parts)):
            sums += (_accumulator(config.parts[part][1], 256 // ring.b[0].dtype.primitive_bitwidth, config.sums),)
    return sums


@gluon.jit
def as_matrix(buffer: Shared, transposed: gl.constexpr) -> Shared:
    matrix = buffer.reshape([buffer.shape[1], buffer.shape[2]])
    return matrix.permute((1, 0)) if transposed else matrix


@gluon.jit
def _left(a: Source, ring: Ring, stage: gl.tensor, slab: gl.constexpr, plane: gl.constexpr, config: Config) -> Shared:
    return as_matrix(ring.a.index((stage * (config.block_m // 64) + slab) * config.planes + plane), not a.along_k)


@gluon.jit
def _right(b: Source, ring: Ring, stage: gl.tensor, part: gl.constexpr, plane: gl.constexpr, config: Config) -> Shared:
    return as_matrix(ring.b[part].index(stage * config.planes + plane), b.along_k)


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
        mbarrier.arrive(ring.free.index((stage + config.stages - 1) % config.stages), pred=step > 0)
        stage, phase = advance(stage, phase, 1, config)
    _pass_turn(ring, me, config)
    sums = _wait(0, running)
    mbarrier.arrive(ring.free.index((stage + config.stages - 1) % config.stages), pred=work.steps > 0)
    return sums


@gluon.jit
def _step_scales(
    a: Source, b: Source, work: Work, step: gl.tensor, sums: gl.tuple, top: gl.constexpr, config: Config
) -> gl.tuple:
    """For each accumulator, the factors of a and of b at one K step."""
    parts: gl.constexpr = len(config.parts)
    side: gl.constexpr = 1 if given(config.grouping) else config.block_m  # a group's tiles start at any row
    k, scales = (work.first_step + step) * config.block_k, ()
    for piece in gl.static_range(len(sums)):
        scales += (
            _step_scale(a, work, work.row + 64 * (top + piece // parts), work.m, k, sums[piece], 0, side),
            _step_scale(
                b, work, work.column + config.parts[piece % parts][0], work.n, k, sums[piece], 1, config.block_n
            ),
        )
    return scales


@gluon.jit
def _step_scale(
    source: Source, work: Work, first: gl.tensor, end: gl.tensor, k: gl.tensor, sums: gl.tensor, axis: gl.constexpr,
    side: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    scale = 1.0
    if given(source.operand.step_scale):
        layout: gl.constexpr = sums.type.layout
        if source.operand.step_scale.blocks[0] % sums.shape[axis] != 0 or side % sums.shape[axis] != 0:
            first += indices(sums.shape[1], layout)[axis]
        scale = load(source.operand.step_scale, work.batch, first, k, end, work.k).to(gl.float32)
    return scale


@gluon.jit
def promoted_sums(
    a: Source, b: Source, ring: Ring, work: Work, stage: gl.tensor, phase: gl.tensor, top: gl.constexpr,
    me: gl.constexpr, config: Config,
) -> gl.tuple:  # fmt: skip
    """Add each step to a true fp32 total. While one consumer adds, the other multiplies."""
    parts: gl.constexpr = len(config.parts)
    sums = _zeros(ring, config)
    ahead = _step_scales(a, b, work, 0, sums, top, config)
    for step in range(work.steps):
        scales, ahead = ahead, _step_scales(a, b, work, step + 1, sums, top, config)
        mbarrier.wait(ring.full.index(stage), phase)
        totals = ()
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
            partial = hopper.warpgroup_mma_wait(0, (running,))
            if piece == len(sums) - 1:
                mbarrier.arrive(ring.free.index(stage))
            totals += (sums[piece] + partial * (scales[2 * piece] * scales[2 * piece + 1]),)
        sums = totals
        stage, phase = advance(stage, phase, 1, config)
    _pass_turn(ring, me, config)
    return sums


@gluon.jit
def _by_block(x: gl.tensor, a: Source, config: Config) -> gl.tensor:
    """A slab's K step as (row, scale block, element)."""
    block: gl.constexpr = a.operand.scale.blocks[1]
    blocks: gl.constexpr = config.block_k // block if block < config.block_k else 1
    return gl.reshape(x, (64, blocks, x.shape[1] // blocks))


@gluon.jit
def _scale_bytes(a: Source, work: Work, row: gl.tensor, step: gl.tensor, like: gl.tensor, config: Config) -> gl.tensor:
    """A K step's MX scales, undecoded so that nothing waits for them yet."""
    codes = 0
    if given(a.operand.scale):
        blocks = _by_block(like, a, config)
        layout: gl.constexpr = gl.SliceLayout(2, blocks.type.layout)
        rows, columns = indices(blocks.shape[1], layout)
        ks = (work.first_step + step) * config.block_k + columns * (config.block_k // blocks.shape[1])
        codes = load_bits(a.operand.scale, work.batch, row + rows, ks, work.m, work.k)
    return codes


@gluon.jit
def _decoded(stored: gl.tensor, codes: gl.tensor, a: Source, dtype: gl.constexpr, config: Config) -> gl.tensor:
    scales = gl.full_like(stored, 1, dtype=dtype)
    if given(a.operand.scale):
        blocks = _by_block(scales, a, config)
        scales = blocks * decode(codes, a.operand.scale.dtype).to(dtype)[:, :, None]
        scales = gl.convert_layout(gl.reshape(scales, stored.shape), stored.type.layout, assert_trivial=True)
    if a.decoded.is_packed:
        low, high = scaled_fp4_pairs(stored, scales)
        x = gl.reshape(gl.join(low, high), (64, config.block_k))
    elif given(a.operand.scale):
        x = convert(decode(stored, a.decoded), dtype) * scales
    else:
        x = convert(decode(stored, a.decoded), dtype)
    return x


@gluon.jit
def decoded_sums(
    a: Source, b: Source, ring: Ring, work: Work, stage: gl.tensor, phase: gl.tensor, top: gl.constexpr,
    me: gl.constexpr, config: Config,
) -> gl.tuple:  # fmt: skip
    """Decode narrow weights on their way to the registers, from which wgmma can take its first operand."""
    sums = _zeros(ring, config)[0]
    layout: gl.constexpr = gl.DotOperandLayout(0, sums.type.layout, 2)
    stored_layout: gl.constexpr = gl.DotOperandLayout(0, sums.type.layout, a.decoded.bits // 4)
    like, row = gl.full([64, ring.a.shape[3]], 0, gl.int8, stored_layout), work.row + 64 * top
    ahead = _scale_bytes(a, work, row, 0, like, config)
    for step in range(work.steps):
        codes, ahead = ahead, _scale_bytes(a, work, row, step + 1, like, config)
        mbarrier.wait(ring.full.index(stage), phase)
        x = _decoded(_left(a, ring, stage, top, 0, config).load(stored_layout), codes, a, ring.b[0].dtype, config)
        x = gl.convert_layout(x, layout, assert_trivial=True)
        running = hopper.warpgroup_mma(x, _right(b, ring, stage, 0, 0, config), sums, is_async=True)
        sums = hopper.warpgroup_mma_wait(0, (running,))
        mbarrier.arrive(ring.free.index(stage))
        stage, phase = advance(stage, phase, 1, config)
    _pass_turn(ring, me, config)
    return (sums,)


@gluon.jit
def mended_sums(a: Source, b: Source, work: Work, sums: gl.tuple, top: gl.constexpr, config: Config) -> gl.tuple:
    """TMA rounds fp32's largest values to a TF32 Inf. So sums that are not all finite are redone without it."""
    parts: gl.constexpr = len(config.parts)
    if not all_finite(sums):
        sums = [gl.full_like(x, 0) for x in sums]
        first = work.first_step * config.block_k
        for k in range(first, gl.minimum(first + work.steps * config.block_k, work.k)):
            totals = ()
            for piece in gl.static_range(len(sums)):
                totals += (
                    _add_product(a, b, work, sums[piece], top + piece // parts, config.parts[piece % parts][0], k),
                )
            sums = totals
    return sums


@gluon.jit
def _add_product(
    a: Source, b: Source, work: Work, sums: gl.tensor, slab: gl.constexpr, first: gl.constexpr, k: gl.tensor
) -> gl.tensor:
    layout: gl.constexpr = sums.type.layout
    rows, columns = indices(sums.shape[1], layout)
    left = load_operand(a.operand, work.batch, work.row + 64 * slab + rows, k, work.m, work.k)
    return sums + left * load_operand(b.operand, work.batch, work.column + first + columns, k, work.n, work.k)
