"""The built-in solutions: the few that serve untuned calls, and the many that a search may try.

Each is written once, for 16-bit operands, and is then fitted to a problem type: K steps keep their bytes, and the
pipeline gets as many of its stages as shared memory holds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from tritongemm.core import DType, Problem, ProblemType, Solution, Target
from tritongemm.core.arithmetic import math_type
from tritongemm.selection.legality import decodes_in_registers, least_block_k, rejection, shared_bytes
from tritongemm.selection.waves import divide

SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)


def _parse(kernel: str, text: str) -> list[Solution]:
    return [Solution.parse(f"{kernel} {words}") for words in text.split(",")]


_HOPPER = _parse(
    "hopper",
    """128x256x64 w8 s4, 256x128x64 w8 s4, 128x224x64 w8 s4, 128x192x64 w8 s5, 128x160x64 w8 s5, 128x128x64 w8 s6,
    128x96x64 w8 s7, 128x64x128 w8 s4, 128x192x64 w8 s5 pingpong, 128x160x64 w8 s5 pingpong,
    128x128x64 w8 s6 pingpong, 64x256x64 w8 s5 pingpong, 64x128x128 w4 s4, 64x96x128 w4 s5, 64x64x128 w4 s6,
    64x32x128 w4 s4, 16x64x128 w4 s5 swap, 32x64x128 w4 s4 swap, 16x64x256 w4 s5 swap,
    256x192x64 w8 s3, 256x160x64 w8 s3, 192x256x64 w8 s3 swap, 160x256x64 w8 s3 swap, 96x256x64 w8 s4 swap,
    192x128x64 w8 s5 swap, 160x128x64 w8 s5 swap, 96x128x64 w8 s7 swap, 48x64x128 w4 s7 swap, 64x64x128 w4 s6 swap""",
)
_HOPPER_DECODING = _parse(
    "hopper",
    """16x64x256 w4 s4 swap, 16x128x256 w8 s4 swap, 32x64x256 w4 s3 swap, 32x128x256 w8 s4 swap,
    64x64x128 w4 s4 swap, 64x128x128 w8 s6 swap, 128x128x128 w8 s4 swap, 256x128x64 w8 s4 swap""",
)
_SMALL = _parse(
    "portable",
    """16x16x64 w4 s1, 16x16x128 w4 s1, 16x16x256 w4 s1, 16x32x256 w8 s1, 32x32x64 w4 s3,
    32x32x32 w2 s2 waves_per_eu=6, 64x32x128 w4 s4, 64x64x32 w4 s2 waves_per_eu=4, 64x64x32 w4 s2 waves_per_eu=5,
    64x64x32 w8 s2 waves_per_eu=8, 64x64x64 w8 s1 waves_per_eu=6, 64x32x32 w4 s2 waves_per_eu=8, 32x64x32 w4 s2 waves_per_eu=8,
    128x64x32 w8 s2 waves_per_eu=4, 64x128x32 w8 s2 waves_per_eu=4, 64x64x16 w4 s2 waves_per_eu=6, 64x64x64 w4 s3, 16x64x128 w4 s5 swap""",
)
_PLANES = _parse("portable", "16x64x64 w4 s4 swap, 32x64x64 w4 s4 swap, 16x32x128 w4 s4, 32x32x64 w4 s3, 64x64x64 w4 s3, 128x64x64 w8 s3, 16x16x64 w4 s1")
_LARGE = _parse("portable", "128x64x64 w4 s3, 128x128x64 w8 s3, 128x256x64 w8 s3")


def _fitted(solution: Solution, kind: ProblemType, target: Target) -> Solution:
    math = math_type(kind, target)
    if solution.kernel == "hopper":
        bits = {"fp16": 16, "planes": 32}.get(solution.prepare, math.bits)
    else:
        bits = math.bits if solution.num_stages > 1 and solution.block_k > 32 else 16
    depth = max(solution.block_k * 16 // bits, least_block_k(kind, solution.mfma, solution.kpack, target))
    fitted = replace(solution, block_k=depth)
    while rejection(kind, replace(fitted, num_stages=2), target) and fitted.block_k > 16:
        fitted = replace(fitted, block_k=fitted.block_k // 2)
        fitted = replace(fitted, num_stages=min(8, 2 * fitted.num_stages)) if solution.kernel == "hopper" else fitted
    while shared_bytes(kind, fitted, target) > target.shared_bytes and fitted.num_stages > 2:
        fitted = replace(fitted, num_stages=fitted.num_stages - 1)
    return fitted


def _templates(kind: ProblemType, target: Target) -> Iterator[Solution]:
    yield from _SMALL
    yield from _LARGE
    yield from (replace(solution, prepare="planes") for solution in _PLANES)
    if target.is_hopper:
        yield from (replace(solution, prepare="align") for solution in _HOPPER if solution.block_m * solution.block_n >= 128 * 192)
        preparations = {DType.FP32: ("planes",), DType.TF32: ("none", "fp16")}.get(math_type(kind, target), ("none",))
        plain = (replace(solution, prepare=prepare) for prepare in preparations for solution in _HOPPER)
        yield from (solution for solution in plain if not decodes_in_registers(kind, solution, target))
        yield from (solution for solution in _HOPPER_DECODING if decodes_in_registers(kind, solution, target))


@cache
def served(kind: ProblemType, target: Target) -> tuple[Solution, ...]:
    """What `gemm` picks from with no table."""
    fitted = dict.fromkeys(_fitted(template, kind, target) for template in _templates(kind, target))
    legal = [solution for solution in fitted if not rejection(kind, solution, target)]
    return tuple(
        replace(solution, split_k=split) for solution in legal for split in (SPLITS[:1] if kind.grouping else SPLITS)
    )


def searched(problem: Problem, target: Target) -> tuple[Solution, ...]:
    """Every built-in solution worth timing for a problem. It holds all of `served` that are."""
    return tuple(solution for solution in served(problem.type, target) if _is_sensible(problem, solution, target))


def _is_sensible(problem: Problem, solution: Solution, target: Target) -> bool:
    """Leaves out what cannot win: a split that changes nothing or crowds the GPU, and tiles far too large or small."""
    division = divide(problem, solution, target)
    split_units = division.units - division.whole
    if solution.split_k > 1 and not (division.split == solution.split_k and 0 < split_units <= 2.3 * target.cus):
        return False
    if solution.split_k > 1 and (
        division.part_steps * solution.block_k < 128
        or split_units < target.cus / 4 < division.steps * division.tiles / 16
    ):
        return False
    if solution.kernel == "hopper" and problem.k == 0 or solution.prepare == "align" and min(problem.alignments[:2]) not in (16, 32, 64):
        return False
    area = solution.block_m * solution.block_n
    fits = solution.block_m <= max(64, 2 * problem.m) and solution.block_n <= max(64, 2 * problem.n)
    roomy = area >= min(64 * 128, min(problem.m, 128) * min(problem.n, 128) // 4) or division.tiles <= 8 * target.cus
    return fits and roomy
