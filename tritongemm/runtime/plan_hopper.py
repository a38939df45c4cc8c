"""Planning the Hopper kernel's launch, with the preparation before it and the marked tiles after it."""

from __future__ import annotations

from itertools import accumulate

from tritongemm.core.tiling import SLAB, column_parts, consumer_rows, store_width
from tritongemm.kernels.hopper import Source, hopper_gemm
from tritongemm.kernels.parameters import Config
from tritongemm.runtime.launch import Descriptor, Integer
from tritongemm.runtime.matrix import Matrix
from tritongemm.runtime.plan_portable import plan_marked
from tritongemm.runtime.plan_prepare import Preparer, fits_tma
from tritongemm.runtime.recipe import Recipe
from tritongemm.runtime.views import vector
from tritongemm.selection.legality import promotes
from tritongemm.selection.waves import divide, resident_programs


def plan_hopper(recipe: Recipe) -> None:
    solution, target, problem = recipe.solution, recipe.views.target, recipe.given.problem
    preparer = Preparer(recipe)
    a, b, out = preparer.readable("a"), preparer.readable("b"), recipe.call.matrices["out"]
    guard = preparer.launch()
    config = _config(recipe, out)
    division = divide(problem, solution, target)
    epilogue = recipe.views.epilogue(recipe.call, recipe.math)
    # TMA writes whole 16 bytes, and cannot stop at the end of a group's rows.
    by_tma = fits_tma(out) and config.store_vector * out.item_bytes == 16 and not recipe.call.grouping
    resident = resident_programs(problem.type, solution, target)
    recipe.add(
        hopper_gemm,
        min(division.units, target.cus * resident),
        _source(recipe, "a", a, (SLAB,), config),
        _source(recipe, "b", b, tuple(width for _, width in config.parts), config),
        _descriptor(recipe, out, SLAB, config.store_width, native_fp8=False) if by_tma else None,
        epilogue._replace(units=tuple(preparer.units)) if solution.prepare == "fp16" else epilogue,
        recipe.schedule(division, reads_operands=False),
        None if recipe.call.grouping else recipe.partials(division, config.consumers),
        guard,
        config,
        num_warps=4,
        **({"maxnreg": 128} if resident == 2 else {}),
    )
    if guard:
        plan_marked(recipe, guard)


def _descriptor(recipe: Recipe, matrix: Matrix, rows: int, columns: int, native_fp8: bool = True) -> Descriptor:
    if matrix.contiguous_axis == 1:
        matrix, rows, columns = matrix.T, columns, rows
    (batch, height, width), (between, leading, _) = matrix.shape, matrix.strides
    pointer = recipe.views.pointer(matrix, native_fp8)
    return Descriptor(
        pointer, (batch if between else 1, height, width), (between or leading, leading, 1), (1, rows, columns)
    )


def _source(recipe: Recipe, name: str, matrix: Matrix, heights: tuple[int, ...], config: Config) -> Source:
    descriptors = tuple(_descriptor(recipe, matrix, height, config.block_k) for height in heights)
    return Source(descriptors, Integer(config.planes if matrix.strides[0] else 0), recipe.operand(name).step_scale, matrix.contiguous_axis == 2)


def _config(recipe: Recipe, out: Matrix) -> Config:
    solution = recipe.solution
    promote = promotes(recipe.given.problem.type, solution, recipe.views.target)
    widths, rows = column_parts(solution.tile[1], promote or recipe.math.is_integer), consumer_rows(solution)
    return Config(
        *solution.tile,
        solution.block_k,
        recipe.sums,
        promote,
        unroll=max(1, min(4, 128 * 128 // (rows * solution.tile[1]) // 2)),
        grouping=recipe.call.grouping,
        dependent=recipe.dependent,
        stages=solution.num_stages,
        consumers=solution.num_warps // 4,
        pingpong=solution.pingpong,
        slabs=rows // SLAB,
        parts=tuple(zip(accumulate(widths, initial=0), widths, strict=False)),
        planes=3 if solution.prepare == "planes" else 1,
        store_width=store_width(solution.tile[1], out.dtype.bits),
        store_vector=vector(out) if out.contiguous_axis == 2 else 0,
    )
