"""What the thin and the narrow kernel have in common: a few rows on large weights, and warps that share K.

The weights are `a`. An operand's tensor is (row, K), and the sums are (share, row, column). A thread holds K in runs,
each as long as one of its loads of the weights.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2

from tritongemm.kernels.epilogue import finish
from tritongemm.kernels.memory import address, store
from tritongemm.kernels.numbers import convert, decode
from tritongemm.kernels.overlap import prefetch
from tritongemm.kernels.parameters import Config, Epilogue, Operand, View, given
from tritongemm.kernels.planes import multiply_planes
from tritongemm.kernels.schedule import Work
from tritongemm.kernels.weights import decoded, in_decoded_order

MX = gl.constexpr(32)
_LINE = gl.constexpr(128)
_INPUT_SHARE = gl.constexpr(512)  # of b's K, which one program prefetches for all


@gluon.jit
def prefetch_rows(
    view: View, work: Work, row: gl.tensor, end: gl.tensor, height: gl.constexpr, start: gl.tensor, stop: gl.tensor,
    span: gl.constexpr,
) -> None:  # fmt: skip
    """Some rows, from K = `start` to `stop`. One stored item covers `span` of K."""
    across: gl.constexpr = 32 * gl.num_warps() // height
    line: gl.constexpr = _LINE * 8 // view.pointer.dtype.element_ty.primitive_bitwidth
    threads = gl.arange(0, 32 * gl.num_warps(), gl.BlockedLayout([1], [32], [gl.num_warps()], [0]))
    rows, items = gl.minimum(row + threads // across, end - 1), gl.minimum(stop, work.k) // span
    for first in range(start // span, items, across * line):
        prefetch(address(view, work.batch, rows, gl.minimum(first + threads % across * line, items - 1)))


@gluon.jit
def prefetch_start(a: Operand, b: Operand, work: Work, strip: gl.tensor, lead: gl.tensor, config: Config) -> None:
    """The first `lead` of K of a tile's weights, and the part of b that falls to this `strip` of them."""
    share, start = strip * _INPUT_SHARE, work.first_step * config.block_k
    prefetch_rows(b.view, work, work.column, work.n, config.block_n, share, share + _INPUT_SHARE, 1)
    if work.column == 0:
        if given(a.scale):
            prefetch_rows(a.scale, work, work.row, work.m, config.block_m, start, start + lead, MX)
        prefetch_rows(
            a.view, work, work.row, work.m, config.block_m, start, start + lead, 2 if a.view.dtype.is_packed else 1
        )


@gluon.jit
def zero_sums(shares: gl.constexpr, columns: gl.constexpr, config: Config) -> gl.tensor:
    mma: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [shares, gl.num_warps() // shares, 1], [1, 16, 8])
    return gl.full([shares, config.block_m, columns], 0, config.sums, mma)


@gluon.jit
def _side_by_side(x: gl.tensor) -> gl.tensor:
    return gl.reshape(gl.permute(x, (1, 0, 2)), (x.shape[1], x.shape[0] * x.shape[2]))


@gluon.jit
def like_weights(sums: gl.tensor, narrow: gl.constexpr, run: gl.constexpr, config: Config) -> gl.tensor:
    """A tensor that lies in the threads as a step's stored weights must."""
    span: gl.constexpr = 2 if narrow.is_packed else 1
    shape: gl.constexpr = [sums.shape[0], sums.shape[1], config.block_k // sums.shape[0] // span]
    return _side_by_side(gl.full(shape, 0, gl.int8, gl.DotOperandLayout(0, sums.type.layout, run // span)))


@gluon.jit
def like_inputs(sums: gl.tensor, run: gl.constexpr, config: Config) -> gl.tensor:
    shape: gl.constexpr = [sums.shape[0], config.block_k // sums.shape[0], sums.shape[2]]
    like = gl.full(shape, 0, gl.int8, gl.DotOperandLayout(1, sums.type.layout, run))
    return _side_by_side(gl.permute(like, (0, 2, 1)))


@gluon.jit
def _by_share(x: gl.tensor, shares: gl.constexpr, run: gl.constexpr) -> gl.tensor:
    """Renumber K, so that the instruction takes a thread's values in the order that they were loaded.

    It does not mind which K a thread holds, as long as both operands agree.
    """
    runs = gl.reshape(x, (x.shape[0], shares, x.shape[1] // (4 * run * shares), 4, run // 2, 2))
    return gl.reshape(gl.permute(runs, (1, 0, 2, 4, 3, 5)), (shares, x.shape[0], x.shape[1] // shares))


@gluon.jit
def _dot(a: gl.tensor, b: gl.tensor, sums: gl.tensor) -> gl.tensor:
    return mma_v2(a, b, sums)


@gluon.jit
def multiply(
    a: View, b: View, stored: gl.tensor, scales: gl.tensor, small: gl.constexpr, inputs: gl.tuple, sums: gl.tuple,
    run: gl.constexpr, config: Config,
) -> gl.tuple:  # fmt: skip
    """Add one step to the sums of each part of the inputs. The weights' arguments are those of `decoded`."""
    shares: gl.constexpr = sums[0].shape[0]
    w = _by_share(decoded(stored, scales, a.dtype, config.math, True, small), shares, run)
    w = gl.convert_layout(w, gl.DotOperandLayout(0, sums[0].type.layout, 2), assert_trivial=True)
    totals = ()
    for part in gl.static_range(len(sums)):
        x = convert(decode(inputs[part], b.dtype), config.math)
        x = gl.permute(_by_share(in_decoded_order(x) if a.dtype.is_packed else x, shares, run), (0, 2, 1))
        x = gl.convert_layout(x, gl.DotOperandLayout(1, sums[0].type.layout, 2), assert_trivial=True)
        if given(config.plane_type):
            totals += (multiply_planes(w, x, sums[part], config.plane_type, _dot),)
        else:
            totals += (_dot(w, x, sums[part]),)
    return totals


@gluon.jit
def added_shares(sums: gl.tensor) -> gl.tensor:
    """They meet in shared memory."""
    down: gl.constexpr = gl.num_warps() // sums.shape[0]
    layout: gl.constexpr = gl.BlockedLayout([sums.shape[0], 1, 1], [1, 16, 2], [1, down, sums.shape[0]], [1, 2, 0])
    return gl.sum(gl.convert_layout(sums, layout), 0)


@gluon.jit
def store_total(total: gl.tensor, rows: gl.tensor, columns: gl.tensor, work: Work, epilogue: Epilogue) -> None:
    """`rows` and `columns` count from the tile's corner."""
    rows, columns = work.row + rows, work.column + columns
    store(epilogue.out, finish(total, rows, columns, work, epilogue), work.batch, rows, columns, work.m, work.n)
