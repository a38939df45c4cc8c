"""A solution's time, from physical quantities."""

from __future__ import annotations

from collections.abc import Sequence

from tritongemm.core import Problem, Solution, Target
from tritongemm.selection.waves import cdiv, divide


def estimate_us(problem: Problem, solutions: Sequence[Solution], target: Target) -> list[float]:
    divisions = [(solution, divide(problem, solution, target)) for solution in solutions]
    return [2 + cdiv(d.units, target.cus) * d.part_steps * s.block_m * 0.002 + (d.split > 1) for s, d in divisions]
