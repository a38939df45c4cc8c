"""The GEMM for a few rows on large weights, where memory and latency are all of the time.

The weights go from memory straight to the registers, 16 bytes to a thread. Each warp has a share of K to itself, so
that few weights still fill the GPU.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.layouts import as_words, from_words, indices
from tritongemm.kernels.memory import address
from tritongemm.kernels.mending import mended
from tritongemm.kernels.overlap import await_inputs, release_next
from tritongemm.kernels.parameters import Config, Epilogue, Operand, Schedule, View, given
from tritongemm.kernels.schedule import Work
from tritongemm.kernels.shares import (
    MX,
    added_shares,
    like_inputs,
    like_weights,
    multiply,
    prefetch_rows,
    prefetch_start,
    store_total,
    zero_sums,
)
from tritongemm.kernels.weights import like_scales, mx_scales

_RUN_BITS = gl.constexpr(128)


@gluon.jit
def _load(
    view: View, work: Work, row: gl.tensor, end: gl.tensor, start: gl.tensor, like: gl.tensor, span: gl.constexpr,
    masked: gl.constexpr, cache: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """A step's stored items. Rows past the end repeat the last, so that only K's last step needs a mask."""
    rows, items = indices(like)
    pointers = address(view, work.batch, gl.minimum(row + rows, end - 1), start // span) + items * view.strides[2]
    if masked:
        # Only a block of scales can be cut short. Elsewhere a plain division tells the compiler how wide loads may be.
        length = gl.cdiv(work.k, span) if span == MX else work.k // span
        x = gl.load(pointers, items < length - start // span, 0.0, cache_modifier=cache)
    else:
        x = gl.load(pointers, cache_modifier=cache)
    return x


@gluon.jit
def _fetch(
    a: Operand, b: Operand, work: Work, start: gl.tensor, sums: gl.tensor, masked: gl.constexpr, config: Config
) -> gl.tuple:
    """A step's weights, inputs and, if there are any, scales."""
    run: gl.constexpr = _RUN_BITS // a.view.dtype.bits
    like, codes = like_weights(sums, a.view.dtype, run, config), ()
    stored = _load(a.view, work, work.row, work.m, start, like, config.block_k // like.shape[1], masked, ".cg")
    if given(a.scale):
        like = like_scales(stored, config.block_k // MX)
        codes = (_load(a.scale, work, work.row, work.m, start, like, MX, masked, ""),)
    inputs = _load(b.view, work, work.column, work.n, start, like_inputs(sums, run, config), 1, masked, "")
    return (stored, inputs) + codes


@gluon.jit
def _multiply(a: Operand, b: Operand, fetched: gl.tuple, sums: gl.tensor, config: Config) -> gl.tensor:
    scales = mx_scales(fetched[2]) if given(a.scale) else None
    run: gl.constexpr = _RUN_BITS // a.view.dtype.bits
    return multiply(a.view, b.view, fetched[0], scales, False, (fetched[1],), (sums,), run, config)[0]


@gluon.jit
def _sums(a: Operand, b: Operand, work: Work, lead: gl.tensor, config: Config) -> gl.tensor:
    """Each warp's. A warp whose share lies past K skips the step, so nothing in a step may wait for the other warps."""
    sums = zero_sums(gl.num_warps(), config.block_n, config)
    warp = gl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], gl.int32, True, 1) // 32
    end = work.k - warp * (config.block_k // gl.num_warps())
    if config.stages == 2:
        first = _fetch(a, b, work, 0, sums, True, config)
        ahead = [as_words(x) for x in first]
        for start in range(0, end, config.block_k):
            fetched = ()
            for index in gl.static_range(len(first)):
                fetched += (from_words(ahead[index], first[index]),)
            ahead = [as_words(x) for x in _fetch(a, b, work, start + config.block_k, sums, True, config)]
            sums = _multiply(a, b, fetched, sums, config)
    else:
        whole = work.k // config.block_k * config.block_k
        for start in range(0, whole, config.block_k):
            if a.view.dtype.bits >= 16:  # narrower weights are bound by their decoding
                far = start + lead
                prefetch_rows(a.view, work, work.row, work.m, config.block_m, far, far + config.block_k, 1)
            sums = _multiply(a, b, _fetch(a, b, work, start, sums, False, config), sums, config)
        if whole < end:
            sums = _multiply(a, b, _fetch(a, b, work, whole, sums, True, config), sums, config)
    return sums


@gluon.jit
def thin_gemm(
    a: Operand, b: Operand, epilogue: Epilogue, schedule: Schedule, height: gl.tensor, lead: gl.tensor, config: Config
) -> None:
    """A program takes `height` rows of the weights, at most a tile's. Prefetches run `lead` of K ahead of loads."""
    unit, down, across = gl.program_id(0), gl.cdiv(schedule.m, height), gl.cdiv(schedule.n, config.block_n)
    row, column = unit // across % down * height, unit % across * config.block_n
    end, steps = row + gl.minimum(height, schedule.m - row), gl.cdiv(schedule.k, config.block_k)
    work = Work(unit // across // down, row, column, end, schedule.n, schedule.k, 0, steps, -1, 0, True, column)
    if unit < config.prefetch_units:
        prefetch_start(a, b, work, unit // across, lead, config)
    await_inputs(config.dependent)
    release_next(config.dependent)

    total = added_shares(_sums(a, b, work, lead, config))
    if given(config.plane_type):
        total = mended(a, b, work, (total,), ((row, column),), config)[0]
    rows, columns = indices(total)
    store_total(total, rows, columns, work, epilogue)
