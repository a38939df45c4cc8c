"""The GEMM for up to some dozens of rows on 4- or 8-bit weights, where decoding takes about as long as reading.

The Hopper kernel's loaders fill its ring, so reading goes on while the warps decode. These share K, as in the thin
kernel, and take the weights a word at a time, which wgmma's order of K would not allow.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language import shared_memory_descriptor as Shared
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from tritongemm.kernels.gluon_names import reinterpret
from tritongemm.kernels.hopper_ring import Ring, Source, as_matrix, loader, make_ring, next_stage, next_work
from tritongemm.kernels.layouts import by_block, indices
from tritongemm.kernels.memory import load_bits
from tritongemm.kernels.overlap import release_next
from tritongemm.kernels.parameters import Config, Epilogue, Partials, Schedule, given
from tritongemm.kernels.schedule import Work, locate
from tritongemm.kernels.shares import (
    MX,
    added_shares,
    like_inputs,
    like_weights,
    multiply,
    prefetch_start,
    store_total,
    zero_sums,
)
from tritongemm.kernels.split import meet
from tritongemm.kernels.weights import large_scales, like_scales, mx_scales


@gluon.jit
def _dealt(x: gl.tensor) -> gl.tensor:
    """Each eight rows in bit-reversed order. Threads that read the inputs together then meet different banks."""
    return gl.reshape(gl.permute(gl.reshape(x, (x.shape[0] // 8, 2, 2, 2, x.shape[1])), (0, 3, 2, 1, 4)), x.shape)


@gluon.jit
def _undealt(index: gl.tensor) -> gl.tensor:
    return index & ~5 | index >> 2 & 1 | index << 2 & 4


@gluon.jit
def _steps(
    a: Source, b: Source, ring: Ring, scales: Shared, small: gl.constexpr, count: gl.tensor, state: gl.tuple,
    config: Config,
) -> gl.tuple:  # fmt: skip
    """`scales` is None, or has an entry for each step.

    `state` is the parts' sums, the stage, its phase, and the steps until the next kernel may start.
    """
    run: gl.constexpr = 32 // a.decoded.bits
    sums, stage, phase, quiet = state
    like = like_weights(sums[0], a.decoded, run, config)
    for step in range(count):
        if quiet == 0:
            release_next(config.dependent)
        quiet -= 1
        own = scales.index(step).load(like_scales(like, scales.shape[2]).type.layout) if given(scales) else None
        mbarrier.wait(ring.full.index(stage), phase)
        stored, inputs = as_matrix(ring.a[0].index(stage), False).load(like.type.layout), ()
        for part in gl.static_range(len(sums)):
            places = _dealt(like_inputs(sums[part], run, config))
            inputs += (_dealt(as_matrix(ring.b[part].index(stage), False).load(places.type.layout)),)
        sums = multiply(a.operand.view, b.operand.view, stored, own, small, inputs, sums, run, config)
        hopper.fence_async_shared()  # or TMA can refill the stage while reads of it wait behind loads of scales
        mbarrier.arrive(ring.free.index(stage))
        stage, phase = next_stage(stage, phase, config)
    return sums, stage, phase, quiet


@gluon.jit
def _codes(a: Source, work: Work, step: gl.tensor, config: Config) -> gl.tensor:
    """The scales' bytes for a run of steps, a word to a thread."""
    count: gl.constexpr = config.scale_steps * config.block_k // MX
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [128 // count, count // 4], [gl.num_warps(), 1], [1, 0])
    rows, blocks = indices(gl.full([config.block_m, count], 0, gl.int8, layout))
    blocks += (work.first_step + step) * (config.block_k // MX)
    codes = load_bits(a.operand.scale, work.batch, work.row + rows, blocks, work.m, a.scale_blocks)
    return gl.broadcast(codes, rows)[0]


@gluon.jit
def _share_scales(codes: gl.tensor, scales: Shared) -> gl.tensor:
    """Decode a run's scales once, for all warps. Returns whether none is large."""
    threads: gl.constexpr = 32 * gl.num_warps()
    large = gl.reshape(large_scales(codes), (codes.numel // (4 * threads), threads, 4))
    in_each_warp: gl.constexpr = gl.SliceLayout(1, gl.BlockedLayout([4, 1], [32, 1], [1, gl.num_warps()], [0, 1]))
    large = gl.convert_layout(gl.max(gl.max(large, 2), 0), in_each_warp)
    by_step = gl.permute(by_block(mx_scales(codes), scales.shape[0]), (1, 0, 2))
    shape: gl.constexpr = [scales.shape[0] * scales.shape[1], scales.shape[2]]
    reinterpret(scales, scales.dtype, shape, scales.layout).store(gl.reshape(by_step, shape))
    return gl.max(large, 0) == 0


@gluon.jit
def _scaled_steps(a: Source, b: Source, ring: Ring, work: Work, state: gl.tuple, config: Config) -> gl.tuple:
    """TMA cannot read the scales, whose rows are seldom aligned. So the threads load them, a run of steps ahead."""
    blocks: gl.constexpr = config.block_k // MX
    layout: gl.constexpr = gl.SwizzledSharedLayout(8, 64 // blocks, blocks // 8, [1, 0])
    scales = gl.allocate_shared_memory(gl.bfloat16, [config.scale_steps, config.block_m, blocks], layout)
    small = _share_scales(_codes(a, work, 0, config), scales)
    for step in range(0, work.steps, config.scale_steps):
        ahead = _codes(a, work, step + config.scale_steps, config)
        count = gl.minimum(work.steps - step, config.scale_steps)
        if a.decoded.is_packed and small:
            state = _steps(a, b, ring, scales, True, count, state, config)
        else:
            state = _steps(a, b, ring, scales, False, count, state, config)
        if step + count < work.steps:
            small = _share_scales(ahead, scales)
    return state


@gluon.jit
def _consumer(
    a: Source, b: Source, ring: Ring, epilogue: Epilogue, schedule: Schedule, partials: Partials, notice: gl.tensor,
    config: Config,
) -> None:  # fmt: skip
    stage, phase = 0, 0
    for unit in range(gl.program_id(0), schedule.units, gl.num_programs(0)):
        work, _, _ = next_work(schedule, None, unit, (0, 0), config)
        quiet = gl.where(schedule.units - unit > gl.num_programs(0), -1, gl.maximum(work.steps - notice, 0))
        sums = ()
        for part in gl.static_range(len(config.parts)):
            sums += (zero_sums(config.shares, config.parts[part][1], config),)
        if given(a.operand.scale):
            sums, stage, phase, _ = _scaled_steps(a, b, ring, work, (sums, stage, phase, quiet), config)
        else:
            sums, stage, phase, _ = _steps(a, b, ring, None, False, work.steps, (sums, stage, phase, quiet), config)
        for part in gl.static_range(len(config.parts)):
            total = added_shares(sums[part])
            rows, columns = indices(total)
            totals, is_last = (total,), True
            if given(partials) and work.slot >= 0:
                is_last, totals = meet(totals, rows, columns, partials, schedule, work, 0, 1, config)
            if is_last:
                store_total(totals[0], rows, config.parts[part][0] + _undealt(columns), work, epilogue)


@gluon.jit
def narrow_gemm(
    a: Source, b: Source, epilogue: Epilogue, schedule: Schedule, partials: Partials, lead: gl.tensor,
    notice: gl.tensor, config: Config,
) -> None:  # fmt: skip
    """A program prefetches the first `lead` of its K, and lets the next kernel start `notice` steps before its end.

    Any sooner, that kernel's programs would clump on the CUs that first have room.
    """
    first, _ = locate(schedule, gl.program_id(0), (0, 0), config)
    prefetch_start(a.operand, b.operand, first, first.row // config.block_m, lead, config)
    ring = make_ring(a, b, config)
    hopper.fence_async_shared()
    gl.warp_specialize(
        [
            (_consumer, (a, b, ring, epilogue, schedule, partials, notice, config)),
            (loader, (a, False, ring, schedule, None, config)),
            (loader, (b, True, ring, schedule, None, config)),
        ],
        [1, 1],
        [40, 40],
    )
