"""Planning the Hopper kernel's launch, with the preparation before it and the marked tiles after it."""

from __future__ import annotations

from itertools import accumulate

from tritongemm.core import DType
from tritongemm.core.tiling import SLAB, column_parts, consumer_rows, store_width
from tritongemm.kernels.hopper import hopper_gemm
from tritongemm.kernels.hopper_ring import Source
from tritongemm.kernels.parameters import Config, Operand
from tritongemm.runtime.launch import Descriptor, Integer, Pointer
from tritongemm.runtime.matrix import Matrix
from tritongemm.runtime.plan_portable import plan_marked
from tritongemm.runtime.plan_prepare import Preparer, fits_tma
from tritongemm.runtime.recipe import Recipe
from tritongemm.runtime.views import vector
from tritongemm.selection.legality import decodes_in_registers, promotes
from tritongemm.selection.waves import divide, resident_programs

PREFETCH_BYTES = 512  # twice this of each row of the weights, which are what a swapped solution streams


def plan_hopper(recipe: Recipe) -> None:
    solution, target, problem = recipe.solution, recipe.views.target, recipe.given.problem
    out, preparer = recipe.call.matrices["out"], Preparer(recipe)
    config = _config(recipe, out)
    a = _source(recipe, preparer, "a", (SLAB,))
    b = _source(recipe, preparer, "b", tuple(width for _, width in config.parts))
    guard = preparer.launch()
    division = divide(problem, solution, target)
    epilogue = recipe.views.epilogue(recipe.call, recipe.math)
    resident = resident_programs(problem.type, solution, target)
    recipe.add(
        hopper_gemm,
        min(division.units, target.cus * resident),
        a,
        b,
        _descriptor(recipe.views.pointer(out), out, SLAB, config.store_width) if _stores_by_tma(recipe, out) else None,
        epilogue._replace(units=tuple(preparer.units)) if solution.prepare == "fp16" else epilogue,
        recipe.schedule(division, reads_operands=False),
        None if recipe.call.grouping else recipe.partials(division, config.consumers),
        guard,
        config._replace(prefetch_bytes=PREFETCH_BYTES * (solution.swap and a.along_k and not preparer.jobs)),
        num_warps=4,
        **({"maxnreg": 128} if resident == 2 else {}),
    )
    if guard:
        plan_marked(recipe, guard)


def _stores_by_tma(recipe: Recipe, out: Matrix) -> bool:
    """TMA writes whole 16 bytes, and cannot stop at the end of a group's rows. A thin tile is quicker without it."""
    thin = recipe.solution.swap and recipe.solution.block_m <= 32
    return fits_tma(out) and vector(out) * out.item_bytes == 16 and not (recipe.call.grouping or thin)


def _descriptor(pointer: Pointer, matrix: Matrix, rows: int, columns: int, rounds: bool = False) -> Descriptor:
    if matrix.contiguous_axis == 1:
        matrix, rows, columns = matrix.T, columns, rows
    (batch, height, width), (between, leading, _) = matrix.shape, matrix.strides
    shape, strides = (batch if between else 1, height, width), (between or leading, leading, 1)
    return Descriptor(pointer, shape, strides, (1, rows, columns), rounds)


def _source(recipe: Recipe, preparer: Preparer, name: str, heights: tuple[int, ...]) -> Source:
    solution, views, stored, operand = recipe.solution, recipe.views, recipe.stored(name), recipe.operand(name)
    decoded = name == "a" and decodes_in_registers(recipe.given.problem.type, solution, views.target)
    depth = solution.block_k
    if decoded:
        batch, rows, k = stored.shape
        raw = stored._replace(dtype=DType.INT8, shape=(batch, rows, k * stored.dtype.bits // 8), packed_axis=None)
        matrix = preparer.readable(raw, Operand(views.view(raw)), DType.INT8)
        matrix, depth = matrix._replace(dtype=stored.dtype), depth * stored.dtype.bits // 8
        operand = operand._replace(view=views.view(matrix))
    else:
        natural = {DType.E4M3: stored.dtype, DType.TF32: DType.FP32}.get(recipe.math, recipe.math)
        dtype = {"fp16": DType.FP16, "planes": DType.BF16}.get(solution.prepare, natural)
        if (matrix := preparer.readable(stored, operand, dtype)) is not stored:
            operand = Operand(views.view(matrix, native_fp8=True), step_scale=operand.step_scale)
    rounds = operand.rounding is DType.TF32
    descriptors = tuple(_descriptor(operand.view.pointer, matrix, height, depth, rounds) for height in heights)
    batch_step = Integer((3 if solution.prepare == "planes" else 1) * bool(matrix.strides[0]))
    return Source(descriptors, batch_step, operand, stored.dtype if decoded else None, matrix.contiguous_axis == 2)


def _config(recipe: Recipe, out: Matrix) -> Config:
    solution = recipe.solution
    promote = promotes(recipe.given.problem.type, solution, recipe.views.target)
    widths, rows = column_parts(solution.tile[1], promote or recipe.math.is_integer), consumer_rows(solution)
    strip = store_width(solution.tile[1], out.dtype.bits)
    return Config(
        *solution.tile,
        solution.block_k,
        recipe.sums,
        promote,
        unroll=max(1, min(4, 128 * 128 // (rows * solution.tile[1]) // 2)),
        grouping=recipe.call.grouping,
        dependent=recipe.on_hopper,
        stages=solution.num_stages,
        consumers=solution.num_warps // 4,
        pingpong=solution.pingpong,
        slabs=rows // SLAB,
        parts=tuple(zip(accumulate(widths, initial=0), widths, strict=False)),
        planes=3 if solution.prepare == "planes" else 1,
        pull_m=0 if recipe.call.grouping else SLAB,
        pull_n=0 if recipe.operand("b").step_scale else strip,
        store_width=strip,
        store_columns=out.contiguous_axis == 1 and _stores_by_tma(recipe, out),
        store_vector=vector(out) if out.contiguous_axis == 2 else 0,
    )
