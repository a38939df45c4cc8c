"""From a call and a solution to a recipe. It needs no GPU, and works for any target."""

from __future__ import annotations

from dataclasses import replace

import triton.language as tl

from tritongemm.core import DType, Solution, Target
from tritongemm.core.tiling import cdiv
from tritongemm.kernels.epilogue import sum_rows
from tritongemm.runtime.call import Call
from tritongemm.runtime.plan_hopper import plan_hopper
from tritongemm.runtime.plan_narrow import plan_narrow
from tritongemm.runtime.plan_portable import plan_portable
from tritongemm.runtime.plan_thin import plan_thin
from tritongemm.runtime.recipe import Recipe
from tritongemm.runtime.views import Views, size
from tritongemm.selection.legality import rejection

_PLANNERS = {"portable": plan_portable, "hopper": plan_hopper, "thin": plan_thin, "narrow": plan_narrow}


def make_recipe(call: Call, solution: Solution, target: Target, interpreted: bool = False) -> Recipe:
    problem = call.problem
    reason = rejection(problem.type, solution, target)
    if solution.kernel != "portable" and interpreted:
        reason = reason or f"the {solution.kernel} kernel needs a GPU"
    if solution.uses_tma and problem.k == 0:
        reason = reason or "TMA needs a K above 0"
    if reason:
        raise ValueError(f"{solution} cannot run {problem.type.key}: {reason}")
    recipe = Recipe(call, solution, Views(target, interpreted))
    if problem.m and problem.n and problem.batch:
        _PLANNERS[solution.kernel](recipe)
    if call.bias_source:
        _plan_bias_grad(recipe, call)
    return recipe


def _plan_bias_grad(recipe: Recipe, call: Call) -> None:
    """Its sums cross tiles, so a fixed order takes a launch of its own."""
    source = call.matrices["a"] if call.bias_source == "a" else call.matrices[call.bias_source or "out"].T
    out, (batch, rows, length) = call.matrices["bias_grad"], source.shape
    block = (32, 128) if source.contiguous_axis == 1 else (4, 1024)
    exact = DType.FP64 in (source.dtype, out.dtype) or source.dtype.is_integer or out.dtype is DType.INT32
    views = replace(recipe.views, doubles=exact)
    recipe.add(
        sum_rows,
        batch * cdiv(rows, block[0]),
        views.view(source),
        views.view(out),
        size(rows, [(source, 1)]),
        size(length, [(source, 2)]),
        *block,
        tl.float64 if exact else tl.float32,
        recipe.on_hopper,
        num_warps=4,
    )
