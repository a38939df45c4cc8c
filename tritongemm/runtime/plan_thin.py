"""Planning the thin kernel's launch."""

from __future__ import annotations

import triton.language as tl

from tritongemm.core import TARGETS, DType
from tritongemm.core.target import LINE_BYTES
from tritongemm.core.tiling import cdiv
from tritongemm.kernels.parameters import Config
from tritongemm.kernels.thin import thin_gemm
from tritongemm.runtime.launch import Integer
from tritongemm.runtime.plan_portable import compiler_options
from tritongemm.runtime.recipe import Recipe, by_block
from tritongemm.runtime.views import ELEMENTS
from tritongemm.selection.waves import LEAD_BYTES, divide, thin_height


def prefetch_lead(recipe: Recipe) -> int:
    """How far along K the weights are prefetched, in whole cache lines."""
    weights = recipe.stored("a")
    lines = LEAD_BYTES // (weights.shape[0] * weights.shape[1] * LINE_BYTES)
    return lines * LINE_BYTES * 8 // weights.dtype.bits


def plan_thin(recipe: Recipe) -> None:
    solution, problem = recipe.solution, recipe.given.problem
    height = thin_height(problem, solution, recipe.views.target)
    config = Config(
        *solution.tile,
        solution.block_k,
        recipe.sums,
        stages=solution.num_stages,
        dependent=recipe.on_hopper,
        prefetch_units=8 * TARGETS["sm_90"].cus,
        math=tl.float16 if recipe.math is DType.E4M3 else tl.dtype(ELEMENTS[recipe.math]),
        plane_type=tl.bfloat16 if solution.prepare == "planes" else None,
    )
    recipe.add(
        thin_gemm,
        problem.batch * cdiv(problem.m, solution.block_m) * cdiv(problem.n, height),
        by_block(recipe.operand("a")),
        recipe.operand("b"),
        recipe.views.epilogue(recipe.call, recipe.math),
        recipe.schedule(divide(problem, solution, recipe.views.target)),
        Integer(height),
        Integer(prefetch_lead(recipe)),
        config,
        **compiler_options(solution, False),
    )
