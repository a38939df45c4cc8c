"""The GEMM for a few rows on large weights, where memory and latency are all of the time.

The weights are `a`. They go from memory straight to the registers, 16 bytes to a thread. A program's warps share K, so
that few weights still fill the GPU, and their sums meet in shared memory. An operand's tensor is (row, K), with the
warps' shares stacked.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from tritongemm.kernels.epilogue import finish
from tritongemm.kernels.layouts import indices
from tritongemm.kernels.memory import address, store
from tritongemm.kernels.mending import mended
from tritongemm.kernels.numbers import convert, decode
from tritongemm.kernels.overlap import await_inputs, prefetch, release_next
from tritongemm.kernels.parameters import Config, Epilogue, Operand, Schedule, View, given
from tritongemm.kernels.planes import multiply_planes
from tritongemm.kernels.schedule import Work, locate
from tritongemm.kernels.weights import decoded, like_scales

_LINE, _MX = gl.constexpr(128), gl.constexpr(32)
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
def _dot(a: gl.tensor, b: gl.tensor, sums: gl.tensor) -> gl.tensor:
    return mma_v2(a, b, sums)


@gluon.jit
def _step(
    a: Operand, b: Operand, work: Work, start: gl.tensor, sums: gl.tensor, masked: gl.constexpr, config: Config
) -> gl.tensor:
    warps: gl.constexpr = gl.num_warps()
    depth: gl.constexpr = config.block_k // warps
    span: gl.constexpr = 2 if a.view.dtype.is_packed else 1
    # The instruction does not mind which K a thread holds, as long as both operands agree.
    run: gl.constexpr = 128 // a.view.dtype.bits
    mma: gl.constexpr = sums.type.layout
    left: gl.constexpr = gl.DotOperandLayout(0, mma, run)
    right: gl.constexpr = gl.DotOperandLayout(1, mma, run)
    like_a = gl.full([warps, config.block_m, depth // span], 0, gl.int8, gl.DotOperandLayout(0, mma, run // span))
    like_b = gl.permute(gl.full([warps, depth, config.block_n], 0, gl.int8, right), (0, 2, 1))

    stored, codes = _load(a.view, work, work.row, work.m, start, _stacked(like_a), span, masked, ".cg"), 0
    if given(a.scale):
        codes = _load(a.scale, work, work.row, work.m, start, like_scales(stored, depth // _MX), _MX, masked, "")
    x = _load(b.view, work, work.column, work.n, start, _stacked(like_b), 1, masked, "")

    w = gl.reshape(decoded(stored, codes, a.scale, a.view.dtype, config.math), (warps, config.block_m, depth))
    x = gl.permute(gl.reshape(convert(decode(x, b.view.dtype), config.math), like_b.shape), (0, 2, 1))
    w, x = gl.convert_layout(w, left, assert_trivial=True), gl.convert_layout(x, right, assert_trivial=True)
    return multiply_planes(w, x, sums, config.plane_type, _dot) if given(config.plane_type) else _dot(w, x, sums)


@gluon.jit
def thin_gemm(a: Operand, b: Operand, epilogue: Epilogue, schedule: Schedule, lead: gl.tensor, config: Config) -> None:
    """`lead` is the K by which prefetches of the weights run ahead of their loads."""
    warps: gl.constexpr = gl.num_warps()
    span: gl.constexpr = 2 if a.view.dtype.is_packed else 1
    unit = gl.program_id(0)
    work, _ = locate(schedule, unit, (0, 0), config)
    if unit < config.prefetch_units:
        _prefetch(b.view, work, work.column, work.n, config.block_n, unit * _SHARE, unit * _SHARE + _SHARE, 1)
        _prefetch(a.view, work, work.row, work.m, config.block_m, 0, lead, span)
        if given(a.scale):
            _prefetch(a.scale, work, work.row, work.m, config.block_m, 0, lead, _MX)
    await_inputs(config.dependent)
    release_next(config.dependent)

    mma: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [warps, 1, 1], [1, 16, 8])
    sums = gl.full([warps, config.block_m, config.block_n], 0, config.sums, mma)
    whole = work.k // config.block_k * config.block_k
    for start in range(0, whole, config.block_k):
        if a.view.dtype.bits >= 16:  # narrower weights are bound by their decoding
            _prefetch(a.view, work, work.row, work.m, config.block_m, start + lead, start + lead + config.block_k, 1)
        sums = _step(a, b, work, start, sums, False, config)
    if whole < work.k:
        sums = _step(a, b, work, whole, sums, True, config)

    total = gl.sum(gl.convert_layout(sums, gl.BlockedLayout([warps, 1, 1], [1, 16, 2], [1, 1, warps], [1, 2, 0])), 0)
    if given(config.plane_type):
        total = mended(a, b, work, (total,), ((work.row, work.column),), config)[0]
    rows, columns = indices(total)
    rows, columns = work.row + rows, work.column + columns
    store(epilogue.out, finish(total, rows, columns, work, epilogue), work.batch, rows, columns, work.m, work.n)
