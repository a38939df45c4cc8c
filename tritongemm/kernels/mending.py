"""Redoing a Gluon kernel's sums in plain fp32, one K at a time, where its fast way does not hold for the data."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.layouts import indices
from tritongemm.kernels.memory import load_operand
from tritongemm.kernels.numbers import all_finite
from tritongemm.kernels.parameters import Config, Operand
from tritongemm.kernels.schedule import Work


@gluon.jit
def _redone(a: Operand, b: Operand, work: Work, sums: gl.tuple, places: gl.tuple, config: Config) -> gl.tuple:
    first = work.first_step * config.block_k
    for k in range(first, gl.minimum(first + work.steps * config.block_k, work.k)):
        totals = ()
        for piece in gl.static_range(len(sums)):
            left = load_operand(a, work.batch, places[piece][0], k, work.m, work.k)
            totals += (sums[piece] + left * load_operand(b, work.batch, places[piece][1], k, work.n, work.k),)
        sums = totals
    return sums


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
            sums = _redone(a, b, work, [gl.full_like(x, 0) for x in sums], places, config)
    return sums
