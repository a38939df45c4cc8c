"""The built-in solutions: the few that serve untuned calls, and the many that a search may try."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from tritongemm.core import Problem, ProblemType, Solution, Target
from tritongemm.selection.legality import least_block_k, rejection


@cache
def served(kind: ProblemType, target: Target) -> tuple[Solution, ...]:
    """What `gemm` picks from with no table."""
    depth = max(32, least_block_k(kind, 0, 1, target))
    tiles = [Solution("portable", side, side, depth, 4, 2) for side in (32, 64)]
    tiles += [replace(tile, split_k=4) for tile in tiles]
    return tuple(tile for tile in tiles if not rejection(kind, tile, target))


def searched(problem: Problem, target: Target) -> tuple[Solution, ...]:
    """Every built-in solution worth timing for a problem. It holds all of `served` that are."""
    return served(problem.type, target)
