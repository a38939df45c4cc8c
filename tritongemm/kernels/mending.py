"""Redoing a Gluon kernel's sums, one K at a time, where its fast way does not hold for the data."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.layouts import indices
from tritongemm.kernels.memory import load, load_operand
from tritongemm.kernels.numbers import all_finite
from tritongemm.kernels.parameters import Config, Operand, given
from tritongemm.kernels.schedule import Work


@gluon.jit
def _column(
    operand: Operand, work: Work, rows: gl.tensor, end: gl.tensor, k: gl.tensor, dtype: gl.constexpr
) -> gl.tensor:
    x = load_operand(operand, work.batch, rows, k, end, work.k).to(dtype)
    if given(operand.step_scale):
        x *= load(operand.step_scale, work.batch, rows, k, end, work.k).to(dtype)
    return x


@gluon.jit
def _redone(a: Operand, b: Operand, work: Work, sums: gl.tuple, places: gl.tuple, config: Config) -> gl.tuple:
    dtype: gl.constexpr = (
        gl.float64 if given(config.plane_type) else gl.float32
    )  # so long a chain is too coarse for fp32
    sums, first = [gl.full_like(x, 0, dtype=dtype) for x in sums], work.first_step * config.block_k
    for k in range(first, gl.minimum(first + work.steps * config.block_k, work.k)):
        totals = ()
        for piece in gl.static_range(len(sums)):
            left = _column(a, work, places[piece][0], work.m, k, dtype)
            totals += (sums[piece] + left * _column(b, work, places[piece][1], work.n, k, dtype),)
        sums = totals
    return [x.to(gl.float32) for x in sums]


@gluon.jit
def mended(a: Operand, b: Operand, work: Work, sums: gl.tuple, corners: gl.tuple, config: Config) -> gl.tuple:
    """The sums as they are if all that lie in the matrix are finite, and else redone. `corners` are the pieces'."""
    if not all_finite(sums):
        places, inside = (), ()
        for piece in gl.static_range(len(sums)):
            rows, columns = indices(sums[piece])
            rows, columns = corners[piece][0] + rows, corners[piece][1] + columns
            places += ((rows, columns),)
            inside += (gl.where((rows < work.m) & (columns < work.n), sums[piece], 0.0),)
        if not all_finite(inside):
            sums = _redone(a, b, work, sums, places, config)
    return sums
