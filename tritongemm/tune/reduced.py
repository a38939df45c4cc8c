"""A smaller problem with the same edges, for where the whole one takes too long."""

from __future__ import annotations

from dataclasses import replace
from math import lcm

from tritongemm.core import Problem, Scale, Solution, Storage
from tritongemm.core.tiling import cdiv

_INTERPRETED_STEPS = 64  # the interpreter takes about 10 ms for one K step of one tile
_INTERPRETED_PRODUCTS = 1 << 24
_MEMBERS = 3


def for_interpreter(problem: Problem, solution: Solution) -> Problem:
    """The problem itself if it is quick to interpret, else one of two tiles a side and a K step for each split."""
    sizes = problem.members or ((problem.m, problem.n, problem.k),)
    steps = sum(
        cdiv(m, solution.block_m) * cdiv(n, solution.block_n) * cdiv(k or 1, solution.block_k) for m, n, k in sizes
    )
    if steps * (1 if problem.members else problem.batch) <= _INTERPRETED_STEPS:
        if problem.flops <= 2 * _INTERPRETED_PRODUCTS:
            return problem
    return reduced(problem, solution.block_m, solution.block_n, solution.block_k, solution.split_k)


def reduced(problem: Problem, block_m: int, block_n: int, block_k: int, whole_steps: int = 1) -> Problem:
    """Whole blocks are taken out of each axis, so every remainder and every alignment stays as it was."""
    kind = problem.type
    scale_a, scale_b = kind.scale_a or Scale(), kind.scale_b or Scale()
    units = (
        lcm(block_m, scale_a.rows or 1),
        lcm(block_n, scale_b.rows or 1),
        lcm(block_k, scale_a.k or 1, scale_b.k or 1),
    )

    def shrunk(sizes: tuple[int, int, int]) -> tuple[int, int, int]:
        m, n, k = (
            min(size, whole * unit + (size % unit or unit))
            for size, unit, whole in zip(sizes, units, (1, 1, whole_steps), strict=True)
        )
        return m, n, k

    members = tuple(map(shrunk, problem.members[:_MEMBERS]))
    m, n, k = map(max, zip(*members, strict=True)) if members else shrunk((problem.m, problem.n, problem.k))
    less_m, less_n, less_k = problem.m - m, problem.n - n, problem.k - k
    return Problem(
        kind,
        m,
        n,
        k,
        len(members) or min(problem.batch, _MEMBERS if kind.grouping else 2),
        _shortened(problem.a, less_k if kind.a_along_k else less_m),
        _shortened(problem.b, less_k if kind.b_along_k else less_n),
        _shortened(problem.c, less_n),
        _shortened(problem.out, less_n),
        members,
    )


def _shortened(storage: Storage, less: int) -> Storage:
    return replace(storage, leading=max(0, storage.leading - less), batch_stride=0)
