"""Planning the Hopper kernel's launch, with the preparation before it and the marked tiles after it."""

from __future__ import annotations

from dataclasses import replace
from math import gcd

from tritongemm.core import DType
from tritongemm.core.tiling import SLAB, cdiv, consumer_rows, placed_parts, store_width
from tritongemm.kernels.hopper import hopper_gemm
from tritongemm.kernels.hopper_ring import Source
from tritongemm.kernels.parameters import Config, Operand
from tritongemm.runtime.launch import Descriptor, Integer, Pointer
from tritongemm.runtime.matrix import Matrix
from tritongemm.runtime.plan_portable import plan_marked
from tritongemm.runtime.plan_prepare import Preparer, fits_tma
from tritongemm.runtime.recipe import Recipe
from tritongemm.runtime.views import vector
from tritongemm.selection.legality import MAX_BLOCK, decodes_in_registers, promotes
from tritongemm.selection.waves import divide, resident_programs

PREFETCH_BYTES = 512  # twice this of each row of the weights, which are what a swapped solution streams

Pieces = tuple[tuple[int, int, int], ...]


def plan_hopper(recipe: Recipe) -> None:
    solution, target, problem = recipe.solution, recipe.views.target, recipe.given.problem
    out, preparer = recipe.call.matrices["out"], Preparer(recipe)
    config = _config(recipe, out)
    a = source_of(recipe, preparer, "a", tuple((first, SLAB, 0) for first in range(0, config.block_m, SLAB)))
    b = source_of(recipe, preparer, "b", pieces_of(config.parts))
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
        config._replace(
            pull=0 if b.edges or b.operand.step_scale else config.store_width,
            prefetch_bytes=PREFETCH_BYTES * (solution.swap and a.along_k and not preparer.jobs),
        ),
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


def _edges(descriptors: tuple[Descriptor, ...], pieces: Pieces, matrix: Matrix, grain: int) -> tuple[Descriptor, ...]:
    """The descriptors, with a shorter box for the piece that the matrix ends in."""
    edges, axis = list(descriptors), 3 - (matrix.contiguous_axis or 2)
    rows = cdiv(matrix.shape[1] % sum(height for _, height, _ in pieces), grain) * grain
    for first, height, index in pieces:
        if first < rows < first + height:
            _, down, across = edges[index].block
            edges[index] = replace(
                edges[index], box=(1, rows - first, across) if axis == 1 else (1, down, rows - first)
            )
    return tuple(edges)


def pieces_of(parts: tuple[tuple[int, int], ...]) -> Pieces:
    """Parts differ in width, so each has a descriptor of its own."""
    return tuple((first, width, index) for index, (first, width) in enumerate(parts))


def source_of(recipe: Recipe, preparer: Preparer, name: str, pieces: Pieces, grain: int = 8) -> Source:
    solution, views, stored, operand = recipe.solution, recipe.views, recipe.stored(name), recipe.operand(name)
    decoded = name == "a" and decodes_in_registers(recipe.given.problem.type, solution, views.target)
    depth, scale_blocks, scale_depth = solution.block_k, None, None
    if decoded:
        batch, rows, k = stored.shape
        raw = stored._replace(dtype=DType.INT8, shape=(batch, rows, k * stored.dtype.bits // 8), packed_axis=None)
        matrix = preparer.readable(raw, Operand(views.view(raw)), DType.INT8)
        matrix, depth = matrix._replace(dtype=stored.dtype), depth * stored.dtype.bits // 8
        operand = operand._replace(view=views.view(matrix))
        if operand.scale:
            down, scale_depth = operand.scale.blocks
            operand = operand._replace(scale=operand.scale._replace(blocks=(down, 1)))
            count = cdiv(k, scale_depth)
            scale_blocks = Integer(count, 4 if count % 4 == 0 else 1)
    else:
        natural = {DType.E4M3: stored.dtype, DType.TF32: DType.FP32}.get(recipe.math, recipe.math)
        dtype = {"fp16": DType.FP16, "planes": DType.BF16}.get(solution.prepare, natural)
        if (matrix := preparer.readable(stored, operand, dtype)) is not stored:
            operand = Operand(views.view(matrix, native_fp8=True), step_scale=operand.step_scale)
    rounds = operand.rounding is DType.TF32
    heights = {index: height for _, height, index in pieces}.values()
    descriptors = tuple(_descriptor(operand.view.pointer, matrix, height, depth, rounds) for height in heights)
    along_k = matrix.contiguous_axis == 2
    # Groups end at rows that only the GPU knows, and a part that lies across K comes in several boxes.
    has_edges = not recipe.call.grouping if name == "a" else along_k
    return Source(
        descriptors,
        _edges(descriptors, pieces, matrix, grain) if has_edges else None,
        Integer(grain, public=MAX_BLOCK),
        Integer((3 if solution.prepare == "planes" else 1) * bool(matrix.strides[0])),
        operand,
        pieces,
        stored.dtype if decoded else None,
        scale_blocks,
        scale_depth,
        grain,
        along_k,
    )


def _config(recipe: Recipe, out: Matrix) -> Config:
    solution = recipe.solution
    promote = promotes(recipe.given.problem.type, solution, recipe.views.target)
    parts, rows = placed_parts(solution.tile[1], promote or recipe.math.is_integer), consumer_rows(solution)
    strip, scale = store_width(solution.tile[1], out.dtype.bits), recipe.operand("b").step_scale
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
        parts=parts,
        planes=3 if solution.prepare == "planes" else 1,
        scales_columns=bool(scale) and any(gcd(scale.blocks[0], solution.tile[1]) % width for _, width in parts),
        store_width=strip,
        store_columns=out.contiguous_axis == 1 and _stores_by_tma(recipe, out),
        store_vector=vector(out) if out.contiguous_axis == 2 else 0,
    )
