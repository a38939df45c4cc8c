"""The built-in solutions: the few that serve untuned calls, and the many that a search may try.

Each of `tiles` is fitted to a problem type: K steps keep their bytes, and the pipeline gets as many of its stages as
shared memory holds.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from tritongemm.core import DType, Problem, ProblemType, Solution, Target
from tritongemm.core.arithmetic import block_scales, math_type, step_scale_depths
from tritongemm.core.target import LINE_BYTES
from tritongemm.selection import tiles
from tritongemm.selection.legality import decodes_in_registers, least_block_k, rejection, shared_bytes
from tritongemm.selection.waves import divide

SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_SMALL_OPERAND = 1 << 19  # elements


def _fitted(solution: Solution, kind: ProblemType, target: Target) -> Solution:
    math = math_type(kind, target)
    if solution.shares_k:
        return solution
    if solution.kernel == "hopper":
        bits = {"fp16": 16, "planes": 32}.get(solution.prepare, math.bits)
    else:
        bits = math.bits if solution.num_stages > 1 and (solution.block_k > 32 or target.is_amd) else 16
    depth = max(solution.block_k * 16 // bits, least_block_k(kind, solution.mfma, solution.kpack, target))
    fitted = replace(solution, block_k=depth)
    while rejection(kind, replace(fitted, num_stages=2), target) and fitted.block_k > 16:
        fitted = replace(fitted, block_k=fitted.block_k // 2)
        fitted = replace(fitted, num_stages=min(8, 2 * fitted.num_stages)) if solution.kernel == "hopper" else fitted
    while shared_bytes(kind, fitted, target) > target.shared_bytes and fitted.num_stages > 2:
        fitted = replace(fitted, num_stages=fitted.num_stages - 1)
    return fitted


def _hopper_tiles(kind: ProblemType, math: DType, has_thin: bool, searching: bool) -> list[Solution]:
    pingpong = tiles.FOR_ACTIVATIONS if kind.epilogue.activation and not kind.grouping else tiles.PINGPONG
    own, other = (pingpong, tiles.COOPERATIVE) if math.bits == 16 or math.is_integer else (tiles.COOPERATIVE, [])
    if searching:
        return tiles.HOPPER + own + tiles.FEW_ROWS + other + tiles.HOPPER_SEARCHED
    return tiles.HOPPER + own + ([] if has_thin else tiles.FEW_ROWS)


def _hopper(kind: ProblemType, target: Target, searching: bool) -> Iterator[Solution]:
    math = math_type(kind, target)
    step_scaled = math is DType.E4M3 and bool(block_scales(kind))
    narrow = [each for each in tiles.NARROW.get(kind.b.bits, []) if not rejection(kind, each, target)]
    thin = tiles.THIN.get(kind.b.bits, []) + tiles.TALLER_THIN * (kind.b.is_packed and not narrow)
    thin = [each for each in thin if kind.b_along_k and not rejection(kind, each, target)]
    yield from thin + narrow
    for solution in _hopper_tiles(kind, math, bool(thin), searching):
        area = solution.block_m * solution.block_n
        spills = (step_scaled and solution.tile[1].bit_count() > 1) or (math.bits == 32 and area > 128 * 256)
        if spills or decodes_in_registers(kind, solution, target):
            continue
        guarded = ["fp16"] * (math is DType.TF32 and area >= 128 * 64)
        for prepare in ["planes" if math is DType.FP32 else "none", *guarded, *["align"] * (area >= 128 * 192)]:
            yield replace(solution, prepare=prepare)
    if math is DType.TF32:
        yield tiles.FOR_TF32
    yield from (solution for solution in tiles.DECODING if decodes_in_registers(kind, solution, target))


def _cdna(kind: ProblemType, target: Target, searching: bool) -> Iterator[Solution]:
    """kpack=2 makes LDS reads 16 bytes wide, and two waves on a SIMD hide their latency."""
    math = math_type(kind, target)
    shallow = any(depth < least_block_k(kind, 16, 2, target) for depth in step_scale_depths(kind, target))
    kpack = 2 if math.bits <= 16 and not target.microscaling and not shallow else 1
    for tile in tiles.CDNA + tiles.CDNA_SEARCHED * searching:
        registers = (
            tile.block_m * tile.block_n * (2 if math is DType.FP64 else 1) // (tile.num_warps * target.wave_size)
        )
        plain = kind.a is kind.b and not (kind.a.is_complex or kind.a.is_packed or kind.scale_a or kind.scale_b)
        roomy = plain and math.bits <= 32 and math is not DType.FP32 and kind.epilogue.activation != "gelu"
        if registers > (128 if roomy else 64):
            continue  # these spill
        yield (solution := replace(tile, mfma=16, kpack=kpack, waves_per_eu=2 * (tile.num_warps == 8)))
        if searching:
            yield from (replace(solution, mfma=32), replace(solution, kpack=1), replace(solution, waves_per_eu=2))


def _templates(kind: ProblemType, target: Target, searching: bool) -> Iterable[Solution]:
    if target.mfma_sides:
        return _cdna(kind, target, searching)
    math = math_type(kind, target)
    portable = [each for each in tiles.SMALL if math is not DType.FP32 or each.block_m <= 32]  # FMA has no use for more
    if math.bits == 16 and not target.is_amd:
        portable += tiles.BATCHED
    hopper = list(_hopper(kind, target, searching)) if target.is_hopper else []
    if math is DType.FP32 and not target.is_amd and not block_scales(kind):
        portable += [replace(each, prepare="planes") for each in tiles.PLANES]
    elif math is DType.FP64:
        portable += tiles.DOUBLES
    elif math is not DType.FP32 and not any(
        not rejection(kind, _fitted(each, kind, target), target) for each in hopper
    ):
        portable += [each for each in tiles.LARGE if each.block_n < 256 or (math.bits <= 16 and not target.is_amd)]
    return portable + hopper


@cache
def _built_in(kind: ProblemType, target: Target, searching: bool) -> tuple[Solution, ...]:
    fitted = dict.fromkeys(_fitted(template, kind, target) for template in _templates(kind, target, searching))
    legal = [solution for solution in fitted if not rejection(kind, solution, target)]
    return tuple(replace(solution, split_k=split) for solution in legal for split in _splits(solution, kind, target))


def is_outdone(kind: ProblemType, solution: Solution, target: Target) -> bool:
    """Whether a portable solution is there only for small matrices, since the Hopper kernel or planes have the rest."""
    math = math_type(kind, target)
    if math is DType.FP32:
        has_faster = solution.prepare == "none" and not (target.is_amd or block_scales(kind))
    else:
        has_faster = target.is_hopper and math.bits <= 32 and kind.out.bits <= 32 and kind.grouping != "list"
    return solution.kernel == "portable" and has_faster


def is_small(problem: Problem) -> bool:
    return max(problem.m, problem.n) * problem.k <= _SMALL_OPERAND


def _splits(solution: Solution, kind: ProblemType, target: Target) -> tuple[int, ...]:
    whole = solution.prepare == "align" or solution in tiles.BATCHED or is_outdone(kind, solution, target)
    return SPLITS[:1] if whole or kind.grouping or rejection(kind, replace(solution, split_k=2), target) else SPLITS


def served(kind: ProblemType, target: Target) -> tuple[Solution, ...]:
    """What `gemm` picks from with no table."""
    return _built_in(kind, target, False)


def searched(problem: Problem, target: Target, only_served: bool = False) -> tuple[Solution, ...]:
    """Every built-in solution worth timing for a problem. It holds all of `served` that are."""
    solutions = _built_in(problem.type, target, not only_served)
    return tuple(solution for solution in solutions if _is_sensible(problem, solution, target))


def _is_sensible(problem: Problem, solution: Solution, target: Target) -> bool:
    """Leaves out what cannot win: a split that changes nothing or crowds the GPU, and tiles far too large or small."""
    division = divide(problem, solution, target)
    split_units, crowd = division.units - division.whole, (2.3 if solution.uses_tma else 6) * target.cus
    useful = division.split == solution.split_k and 0 < split_units <= crowd
    if solution.split_k > 1 and not (useful and division.part_steps * solution.block_k >= 128):
        return False
    if is_outdone(problem.type, solution, target) and not is_small(problem):
        return False
    if solution.prepare == "align" and not 16 <= min(problem.alignments[:2]) < LINE_BYTES:
        return False
    if solution.uses_tma and problem.k == 0:
        return False
    if solution.shares_k:
        return problem.m <= 4 * solution.block_m or division.tiles <= 4 * target.cus
    fits = solution.block_m <= max(64, 2 * problem.m) and solution.block_n <= max(64, 2 * problem.n)
    least_area = min(64 * 64, min(problem.m, 128) * min(problem.n, 128) // 4)
    roomy = solution.block_m * solution.block_n >= least_area or division.tiles <= 8 * target.cus
    return fits and roomy
