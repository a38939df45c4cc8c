"""How a solution deals a problem's tiles over the GPU. The launch and the cost model both follow this."""

from __future__ import annotations

from typing import NamedTuple

from tritongemm.core import Problem, ProblemType, Solution, Target
from tritongemm.core.target import MIB
from tritongemm.core.tiling import cdiv, narrow_shares
from tritongemm.selection.legality import shared_bytes

LEAD_BYTES = 4 * MIB  # of the weights, prefetched for a few rows: more would push each other out of the cache


class Division(NamedTuple):
    tiles: int
    whole: int  # the tiles that are not split; they come first
    split: int
    steps: int  # K steps in a whole tile
    part_steps: int

    @property
    def units(self) -> int:
        return self.whole + (self.tiles - self.whole) * self.split


def resident_programs(kind: ProblemType, solution: Solution, target: Target) -> int:
    """The programs that fit on one CU. For the portable kernel, registers are an estimate."""
    by_memory = (target.shared_bytes + 1024) // (shared_bytes(kind, solution, target) + 1024)
    if solution.kernel == "hopper":
        return 2 if solution.num_warps == 4 and by_memory > 1 else 1
    if solution.kernel == "narrow":
        sums = narrow_shares(solution) * solution.block_m * solution.block_n // (32 * solution.num_warps)
        return min(by_memory, (32 if sums <= 8 else 24) // (solution.num_warps + 4))
    threads = solution.num_warps * target.wave_size
    registers = 96 if solution.kernel == "thin" else 64 + solution.block_m * solution.block_n // threads
    by_registers = 4 * solution.waves_per_eu // solution.num_warps or target.register_bytes // (4 * registers * threads)
    return max(1, min(by_memory, by_registers))


def divide(problem: Problem, solution: Solution, target: Target) -> Division:
    width = 2 if problem.type.a.is_complex else 1  # a complex product runs as a real one, twice as wide and deep
    sizes = problem.members or ((problem.m, problem.n, problem.k),)
    tiles = sum(cdiv(m, solution.block_m) * cdiv(n * width, solution.block_n) for m, n, _ in sizes)
    steps = cdiv(problem.k * width, solution.block_k)
    if problem.type.grouping == "rows":
        tiles += problem.batch * cdiv(problem.n * width, solution.block_n)  # any group may end inside a tile
    elif not problem.members:
        tiles *= problem.batch
    part_steps = cdiv(steps, solution.split_k)
    if problem.type.grouping or part_steps == steps:
        return Division(tiles, tiles, 1, steps, steps)
    whole = tiles - tiles % target.cus if solution.stream_k or solution.uses_tma else 0
    return Division(tiles, whole, cdiv(steps, part_steps), steps, part_steps)


def thin_height(problem: Problem, solution: Solution, target: Target) -> int:
    """The weights' rows for one program of the thin kernel: fewer than a tile's, where that sets idle CUs to work.

    Only the launch follows this. `divide` and the cost model count whole tiles.
    """
    programs = target.cus // (problem.batch * cdiv(problem.m, solution.block_m))
    return min(solution.block_n, cdiv(problem.n, max(programs, 1)))


def worth_aligning(rows: int, other_rows: int) -> bool:
    """Whether an operand is read often enough to pay for a copy whose rows start on cache lines."""
    return rows <= 2 * other_rows
