"""The block scales that multiply each K step's sums in the Hopper kernel.

Scales that are alike along an accumulator's rows come eight steps at a time, and a run ahead: a miss in the cache takes
longer than a step.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.hopper_ring import Source
from tritongemm.kernels.layouts import accumulator, in_layout_of, indices
from tritongemm.kernels.memory import load
from tritongemm.kernels.parameters import Config, given
from tritongemm.kernels.schedule import Work

RUN = gl.constexpr(8)


@gluon.jit
def load_run(a: Source, b: Source, work: Work, step: gl.tensor, top: gl.constexpr, config: Config) -> gl.tuple:
    """The scales of each slab, and those of each part, as (row, step)."""
    rows, steps = indices(accumulator(RUN, 32, gl.float32))
    ks, of_a, of_b = (work.first_step + step + steps) * config.block_k, (), ()
    for slab in gl.static_range(config.slabs):
        scale = 1.0
        if given(a.operand.step_scale):
            scale = load(a.operand.step_scale, work.batch, work.row + 64 * (top + slab) + rows, ks, work.m, work.k)
        of_a += (scale,)
    for part in gl.static_range(len(config.parts)):
        scale = 1.0
        if given(b.operand.step_scale) and not config.scales_columns:
            scale = load(b.operand.step_scale, work.batch, work.column + config.parts[part][0], ks, work.n, work.k)
        of_b += (scale,)
    return of_a, of_b


@gluon.jit
def run_factors(run: gl.tuple) -> gl.tuple:
    """For each accumulator, the products of its scales in a run."""
    factors, ones = (), accumulator(RUN, 32, gl.float32) + 1.0
    for slab in gl.static_range(len(run[0])):
        for part in gl.static_range(len(run[1])):
            factors += (ones * run[0][slab].to(gl.float32) * run[1][part].to(gl.float32),)
    return factors


@gluon.jit
def step_factors(b: Source, run: gl.tuple, work: Work, step: gl.tensor, sums: gl.tuple, config: Config) -> gl.tuple:
    """For each accumulator, the factors of its rows and of its columns at one step."""
    found, k = (), (work.first_step + step) * config.block_k
    for piece in gl.static_range(len(sums)):
        bits, by_column = run[piece].to(gl.int32, bitcast=True), 1.0
        by_row = gl.reduce_or(gl.where(indices(bits)[1] == step % RUN, bits, 0), 1).to(gl.float32, bitcast=True)
        if config.scales_columns:
            columns = work.column + config.parts[piece % len(config.parts)][0] + indices(sums[piece])[1]
            by_column = load(b.operand.step_scale, work.batch, columns, k, work.n, work.k)
        found += ((in_layout_of(by_row[:, None], sums[piece]), by_column),)
    return found
