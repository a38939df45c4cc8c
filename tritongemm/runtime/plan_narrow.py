"""Planning the narrow kernel's launch."""

from __future__ import annotations

import triton.language as tl

from tritongemm.core.tiling import narrow_scale_steps, narrow_shares, placed_parts
from tritongemm.kernels.narrow import narrow_gemm
from tritongemm.kernels.parameters import Config
from tritongemm.runtime.launch import Integer
from tritongemm.runtime.plan_hopper import pieces_of, source_of
from tritongemm.runtime.plan_prepare import Preparer
from tritongemm.runtime.plan_thin import prefetch_lead
from tritongemm.runtime.recipe import Recipe
from tritongemm.runtime.views import ELEMENTS
from tritongemm.selection.waves import divide, resident_programs

_NOTICE_K = 3072  # with two steps more, this takes as long as the next kernel needs to start: about 2 µs


def plan_narrow(recipe: Recipe) -> None:
    solution, target, problem = recipe.solution, recipe.views.target, recipe.given.problem
    preparer, parts = Preparer(recipe), placed_parts(solution.block_m)
    a = source_of(recipe, preparer, "a", ((0, solution.block_n, 0),))
    b = source_of(recipe, preparer, "b", pieces_of(parts), grain=1)
    preparer.launch()
    division, resident = divide(problem, solution, target), resident_programs(problem.type, solution, target)
    threads = (solution.num_warps + 4) * target.wave_size  # the loaders count as a warp group
    config = Config(
        *solution.tile,
        solution.block_k,
        recipe.sums,
        unroll=4,
        dependent=recipe.on_hopper,
        math=tl.dtype(ELEMENTS[recipe.math]),
        stages=solution.num_stages,
        consumers=1,
        parts=parts,
        shares=narrow_shares(solution),
        scale_steps=narrow_scale_steps(solution),
    )
    recipe.add(
        narrow_gemm,
        min(division.units, target.cus * resident),
        a,
        b,
        recipe.views.epilogue(recipe.call, recipe.math),
        recipe.schedule(division, reads_operands=False),
        recipe.partials(division) if solution.split_k > 1 else None,
        Integer(0 if preparer.jobs else prefetch_lead(recipe)),
        Integer(2 + _NOTICE_K // solution.block_k),
        config,
        num_warps=solution.num_warps,
        maxnreg=min(128, target.register_bytes // (4 * threads * resident) // 8 * 8),
    )
