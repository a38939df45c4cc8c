"""Planning the portable kernel's launch."""

from __future__ import annotations

from typing import Any

import triton.language as tl

from tritongemm.core import TARGETS, DType, Solution
from tritongemm.core.arithmetic import is_microscaled
from tritongemm.core.target import LINE_BYTES
from tritongemm.core.tiling import portable_piece
from tritongemm.kernels.parameters import Config, Guard, Lines, Operand
from tritongemm.kernels.portable import marked_gemm, portable_gemm
from tritongemm.runtime.recipe import Recipe, by_block
from tritongemm.runtime.views import ELEMENTS, vector
from tritongemm.selection.legality import realigns
from tritongemm.selection.waves import divide

PROMOTION_DEPTH = 128  # NVIDIA's fp8 instructions keep too few bits of a sum to add more of K than this
_PREFETCH_SIDE, _PREFETCH_K = 32, 256  # prefetches pay only where latency is most of the time
_SCALED_FORMATS = {DType.E4M3: "e4m3", DType.E5M2: "e5m2", DType.E2M1: "e2m1"}


def plan_portable(recipe: Recipe) -> None:
    solution, target = recipe.solution, recipe.views.target
    division = divide(recipe.given.problem, solution, target)
    a, b = recipe.operand("a"), recipe.operand("b")
    if _scaled_formats(recipe):
        a, b = by_block(a), by_block(b)
    recipe.add(
        portable_gemm,
        division.units,
        a,
        b,
        recipe.views.epilogue(recipe.call, recipe.math),
        recipe.schedule(division),
        recipe.partials(division) if solution.split_k > 1 and not recipe.call.grouping else None,
        _config(recipe, solution, a, b),
        **compiler_options(solution, target.is_amd),
    )


def plan_marked(recipe: Recipe, guard: Guard) -> None:
    """The tiles that the guard marks, from the operands as given. Small tiles spread a few of them over the GPU."""
    rows, columns = (min(64, side & -side) for side in (recipe.solution.block_m, recipe.solution.block_n))
    solution = Solution("portable", rows, columns, 32, 4, 3, swap=recipe.solution.swap)
    target, a, b = recipe.views.target, recipe.operand("a"), recipe.operand("b")
    division = divide(recipe.given.problem, solution, target)
    arguments = a, b, recipe.views.epilogue(recipe.call, recipe.math), recipe.schedule(division), guard
    programs = min(division.units, 3 * target.cus)
    recipe.add(marked_gemm, programs, *arguments, _config(recipe, solution, a, b), **compiler_options(solution, False))


def compiler_options(solution: Solution, is_amd: bool) -> dict[str, int]:
    options = {"num_warps": solution.num_warps, "num_stages": solution.num_stages}
    amd = {"matrix_instr_nonkdim": solution.mfma, "kpack": solution.kpack, "waves_per_eu": solution.waves_per_eu}
    waves = max(solution.waves_per_eu, solution.num_warps // 4, 1)  # on one of an SM's four schedulers
    nvidia = {"maxnreg": min(248, 512 // waves // 8 * 8)} if solution.waves_per_eu else {}
    return options | (amd if is_amd else nvidia)


def _scaled_formats(recipe: Recipe) -> tuple[str, str] | None:
    if recipe.views.interpreted or not is_microscaled(recipe.given.problem.type, recipe.views.target):
        return None
    return _SCALED_FORMATS[recipe.stored("a").dtype], _SCALED_FORMATS[recipe.stored("b").dtype]


def _lines(recipe: Recipe, name: str, side: int) -> Lines:
    matrix = recipe.stored(name)
    step = LINE_BYTES // matrix.item_bytes
    if matrix.contiguous_axis == 1:
        return Lines(max(1, side // step), step, _PREFETCH_K, 1)
    return Lines(side, 1, _PREFETCH_K // step, step)


def _realigned_axis(recipe: Recipe, solution: Solution, name: str) -> int | None:
    matrix, problem = recipe.stored(name), recipe.given.problem
    wanted = (
        realigns(problem.type, solution, recipe.views.target) and problem.batch > 2 and not recipe.views.interpreted
    )
    # The matrices at the batch's ends must cover what the others' chunks reach past theirs.
    covered = matrix.strides[0] >= 8 and matrix.span < 2**31
    return matrix.contiguous_axis if wanted and covered and vector(matrix) == 1 else None


def _config(recipe: Recipe, solution: Solution, a: Operand, b: Operand) -> Config:
    math, target, interpreted = recipe.math, recipe.views.target, recipe.views.interpreted
    narrow_sums = math is DType.E4M3 and not target.is_amd and not interpreted
    # Only wgmma can promote inside a K step. Elsewhere a deep step is promoted whole.
    promotes_inside = narrow_sums and target.is_hopper and solution.block_k > PROMOTION_DEPTH
    converted: Any = None if math in (DType.E4M3, DType.INT8) else tl.dtype(ELEMENTS[math])
    if interpreted and math in (DType.E4M3, DType.BF16):
        converted = tl.float32
    # Two levels of sums keep fp32's error under that of one long chain.
    promote = bool(a.step_scale or b.step_scale) or math is DType.FP32
    registers = solution.block_m * solution.block_n // (solution.num_warps * target.wave_size)
    kind = recipe.given.problem.type
    unusual = kind.grouping or kind.a.is_complex or kind.a.is_packed or kind.b.is_packed or not recipe.call.k
    prefetches = recipe.on_hopper and max(solution.tile) <= _PREFETCH_SIDE and not unusual
    piece_m, piece_n = portable_piece(solution)
    return Config(
        *solution.tile,
        solution.block_k,
        recipe.sums,
        promote=promote or (narrow_sums and not promotes_inside),
        unroll=max(1, min(8, 64 // max(registers, 1))),
        grouping=recipe.call.grouping,
        chiplets=target.chiplets,
        dependent=recipe.on_hopper,
        precision="tf32" if math is DType.TF32 else "ieee",
        prefetch_a=_lines(recipe, "a", solution.tile[0]) if prefetches else None,
        prefetch_b=_lines(recipe, "b", solution.tile[1]) if prefetches else None,
        prefetch_units=2 * TARGETS["sm_90"].cus,
        realign_a=_realigned_axis(recipe, solution, "a"),
        realign_b=_realigned_axis(recipe, solution, "b"),
        piece_m=piece_m,
        piece_n=piece_n,
        math=converted,
        plane_type=(tl.float32 if interpreted else tl.bfloat16) if solution.prepare == "planes" else None,
        imprecise=PROMOTION_DEPTH if promotes_inside else None,
        scaled_dot=_scaled_formats(recipe),
    )
