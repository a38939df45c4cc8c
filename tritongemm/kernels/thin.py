"""The GEMM for a few rows on large weights, where memory and latency are all of the time.

The weights are `a`. They go from memory straight to the registers, 16 bytes to a thread. A program's warps share K, so
that few weights still fill the GPU, and their sums meet in shared memory. An operand's tensor is (row, K), with the
warps' shares stacked.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from tritongemm.kernels.epilogue import finish
from tritongemm.kernels.layouts import as_words, from_words, indices
from tritongemm.kernels.memory import address, store
from tritongemm.kernels.mending import mended
from tritongemm.kernels.numbers import convert, decode
from tritongemm.kernels.overlap import await_inputs, prefetch, release_next
from tritongemm.kernels.parameters import Config, Epilogue, Operand, Schedule, View, given
from tritongemm.kernels.planes import multiply_planes
from tritongemm.kernels.schedule import Work
from tritongemm.kernels.weights import decoded, like_scales

_LINE, _MX = gl.constexpr(128), gl.constexpr(32)
_RUN_BITS = gl.constexpr(128)  # of the weights, in one thread's load
_SHARE = gl.constexpr(512)  # of b's K, which one program prefetches for all


@gluon.jit
def _prefetch(
    view: View, work: Work, row: gl.tensor, end: gl.tensor, height: gl.constexpr, start: gl.tensor, stop: gl.tensor,
    span: gl.constexpr,
) -> None:  # fmt: skip
    """Some rows, from K = `start` to `stop`. One stored item covers `span` of K."""
    across: gl.constexpr = 32 * gl.num_warps() // height
    line: gl.constexpr = _LINE * 8 // view.pointer.dtype.element_ty.primitive_bitwidth
    threads = gl.arange(0, across * height, gl.BlockedLayout([1], [32], [gl.num_warps()], [0]))
    rows, items = gl.minimum(row + threads // across, end - 1), gl.minimum(stop, work.k) // span
    for first in range(start // span, items, across * line):
        prefetch(address(view, work.batch, rows, gl.minimum(first + threads % across * line, items - 1)))


@gluon.jit
def _load(
    view: View, work: Work, row: gl.tensor, end: gl.tensor, start: gl.tensor, like: gl.tensor, span: gl.constexpr,
    masked: gl.constexpr, cache: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """A step's stored items. Rows past the end repeat the last, so that only K's last step needs a mask."""
    height: gl.constexpr = like.shape[0] // gl.num_warps()
    stacked, items = indices(like)
    items += stacked // height * like.shape[1]
    rows = gl.minimum(row + stacked % height, end - 1)
    pointers = address(view, work.batch, rows, start // span) + items * view.strides[2]
    if masked:
        # Only a block of scales can be cut short. Elsewhere a plain division tells the compiler how wide loads may be.
        length = gl.cdiv(work.k, span) if span == _MX else work.k // span
        x = gl.load(pointers, items < length - start // span, 0.0, cache_modifier=cache)
    else:
        x = gl.load(pointers, cache_modifier=cache)
    return x


@gluon.jit
def _stacked(x: gl.tensor) -> gl.tensor:
    return gl.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))


@gluon.jit
def _fetch(
    a: Operand, b: Operand, work: Work, start: gl.tensor, mma: gl.constexpr, masked: gl.constexpr, config: Config
) -> gl.tuple:
    """A step's weights, inputs and, if there are any, scales."""
    warps: gl.constexpr = gl.num_warps()
    depth: gl.constexpr = config.block_k // warps
    span: gl.constexpr = 2 if a.view.dtype.is_packed else 1
    run: gl.constexpr = _RUN_BITS // a.view.dtype.bits
    like_a = gl.full([warps, config.block_m, depth // span], 0, gl.int8, gl.DotOperandLayout(0, mma, run // span))
    like_b = gl.full([warps, depth, config.block_n], 0, gl.int8, gl.DotOperandLayout(1, mma, run))
    like_a, like_b = _stacked(like_a), _stacked(gl.permute(like_b, (0, 2, 1)))
    stored, codes = _load(a.view, work, work.row, work.m, start, like_a, span, masked, ".cg"), ()
    if given(a.scale):
        codes = (_load(a.scale, work, work.row, work.m, start, like_scales(stored, depth // _MX), _MX, masked, ""),)
    return (stored, _load(b.view, work, work.column, work.n, start, like_b, 1, masked, "")) + codes


@gluon.jit
def _by_warp(x: gl.tensor, run: gl.constexpr) -> gl.tensor:
    """Renumber K, so that the instruction takes a thread's values in the order that they were loaded.

    It does not mind which K a thread holds, as long as both operands agree.
    """
    runs = gl.reshape(x, (x.shape[0], x.shape[1] // (4 * run), 4, run // 2, 2))
    return gl.reshape(gl.permute(runs, (0, 1, 3, 2, 4)), (gl.num_warps(), x.shape[0] // gl.num_warps(), x.shape[1]))


@gluon.jit
def _dot(a: gl.tensor, b: gl.tensor, sums: gl.tensor) -> gl.tensor:
    return mma_v2(a, b, sums)


@gluon.jit
def _multiply(a: Operand, b: Operand, fetched: gl.tuple, sums: gl.tensor, config: Config) -> gl.tensor:
    w = decoded(fetched[0], fetched[-1], a.scale, a.view.dtype, config.math, True)
    x = convert(decode(fetched[1], b.view.dtype), config.math)
    run: gl.constexpr = _RUN_BITS // a.view.dtype.bits
    w, x = _by_warp(w, run), gl.permute(_by_warp(x, run), (0, 2, 1))
    w = gl.convert_layout(w, gl.DotOperandLayout(0, sums.type.layout, 2), assert_trivial=True)
    x = gl.convert_layout(x, gl.DotOperandLayout(1, sums.type.layout, 2), assert_trivial=True)
    return multiply_planes(w, x, sums, config.plane_type, _dot) if given(config.plane_type) else _dot(w, x, sums)


@gluon.jit
def _sums(a: Operand, b: Operand, work: Work, lead: gl.tensor, config: Config) -> gl.tensor:
    """Each warp's. A warp whose share lies past K skips the step, so nothing in a step may wait for the other warps."""
    warps: gl.constexpr = gl.num_warps()
    mma: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [warps, 1, 1], [1, 16, 8])
    sums = gl.full([warps, config.block_m, config.block_n], 0, config.sums, mma)
    warp = gl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r", [], gl.int32, True, 1) // 32
    end = work.k - warp * (config.block_k // warps)
    if config.stages == 2:
        first = _fetch(a, b, work, 0, mma, True, config)
        ahead = [as_words(x) for x in first]
        for start in range(0, end, config.block_k):
            fetched = ()
            for index in gl.static_range(len(first)):
                fetched += (from_words(ahead[index], first[index]),)
            ahead = [as_words(x) for x in _fetch(a, b, work, start + config.block_k, mma, True, config)]
            sums = _multiply(a, b, fetched, sums, config)
    else:
        whole = work.k // config.block_k * config.block_k
        for start in range(0, whole, config.block_k):
            if a.view.dtype.bits >= 16:  # narrower weights are bound by their decoding
                far = start + lead
                _prefetch(a.view, work, work.row, work.m, config.block_m, far, far + config.block_k, 1)
            sums = _multiply(a, b, _fetch(a, b, work, start, mma, False, config), sums, config)
        if whole < end:
            sums = _multiply(a, b, _fetch(a, b, work, whole, mma, True, config), sums, config)
    return sums


@gluon.jit
def thin_gemm(
    a: Operand, b: Operand, epilogue: Epilogue, schedule: Schedule, height: gl.tensor, lead: gl.tensor, config: Config
) -> None:
    """A program takes `height` rows of the weights, at most a tile's. Prefetches run `lead` of K ahead of loads."""
    warps: gl.constexpr = gl.num_warps()
    span: gl.constexpr = 2 if a.view.dtype.is_packed else 1
    unit, down, across = gl.program_id(0), gl.cdiv(schedule.m, height), gl.cdiv(schedule.n, config.block_n)
    row, column = unit // across % down * height, unit % across * config.block_n
    end, steps = row + gl.minimum(height, schedule.m - row), gl.cdiv(schedule.k, config.block_k)
    work = Work(unit // across // down, row, column, end, schedule.n, schedule.k, 0, steps, -1, 0, True, column)
    if unit < config.prefetch_units:
        share = unit // across * _SHARE
        _prefetch(b.view, work, column, work.n, config.block_n, share, share + _SHARE, 1)
        if column == 0:
            _prefetch(a.view, work, row, end, config.block_m, 0, lead, span)
            if given(a.scale):
                _prefetch(a.scale, work, row, end, config.block_m, 0, lead, _MX)
    await_inputs(config.dependent)
    release_next(config.dependent)

    sums = _sums(a, b, work, lead, config)
    total = gl.sum(gl.convert_layout(sums, gl.BlockedLayout([warps, 1, 1], [1, 16, 2], [1, 1, warps], [1, 2, 0])), 0)
    if given(config.plane_type):
        total = mended(a, b, work, (total,), ((row, column),), config)[0]
    rows, columns = indices(total)
    rows, columns = row + rows, column + columns
    store(epilogue.out, finish(total, rows, columns, work, epilogue), work.batch, rows, columns, end, work.n)
