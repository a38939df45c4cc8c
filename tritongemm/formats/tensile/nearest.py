"""The legal solution that is nearest to one that was asked for.

The tile is what a fork is about, so it gives way last. The order is: kpack, stages, block_k, the wave grid, the matrix
instruction, the number of warps, the tile.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from tritongemm.core import ProblemType, Solution, Target
from tritongemm.core.tiling import cdiv
from tritongemm.selection.legality import MAX_BLOCK, MAX_BLOCK_K, least_block_k, rejection

_MAX_THREADS = 1024


def nearest(kind: ProblemType, asked: Solution, target: Target) -> Solution | None:
    """`asked` itself if it is legal. It must be a portable solution whose split, band and occupancy are legal."""
    shape = _legal_shape(kind, asked.block_m, asked.block_n, asked.num_warps, asked.mfma, asked.waves_m, target)
    if shape is None:
        return None
    for block_k, num_stages in _pipelines(min(asked.block_k, MAX_BLOCK_K), asked.num_stages, shape.block_k):
        for kpack in range(asked.kpack, 0, -1):
            solution = replace(shape, block_k=block_k, num_stages=num_stages, kpack=kpack)
            if not rejection(kind, solution, target):
                return solution
    return shape


def _power_of_two_above(value: int) -> int:
    return 1 << (value - 1).bit_length()


def _pipelines(block_k: int, num_stages: int, least: int) -> Iterator[tuple[int, int]]:
    """Fewer stages come before a shallower step, but a loop keeps its prefetch for as long as it can."""
    deepest = max(_power_of_two_above(block_k + 1) // 2, least)
    depths = [deepest >> shift for shift in range((deepest // least).bit_length())]
    yield from ((depth, stages) for depth in depths for stages in range(min(num_stages, 16), 1, -1))
    yield from ((depth, 1) for depth in depths)


@lru_cache(maxsize=1 << 14)
def _legal_shape(
    kind: ProblemType, block_m: int, block_n: int, num_warps: int, mfma: int, waves_m: int, target: Target
) -> Solution | None:
    """The nearest tile and waves that are legal with the smallest K loop."""
    most_warps = _MAX_THREADS // target.wave_size
    fewest_warps = min(_power_of_two_above(num_warps), most_warps)
    for rows, columns in _tiles(block_m, block_n):
        for warps in (fewest_warps << shift for shift in range((most_warps // fewest_warps).bit_length())):
            for side in dict.fromkeys((mfma, min(mfma, 16))):
                for down in dict.fromkeys((waves_m, waves_m * warps // fewest_warps, 0)):
                    block_k = least_block_k(kind, side, 1, target)
                    solution = Solution("portable", rows, columns, block_k, warps, 1, mfma=side, waves_m=down)
                    if not rejection(kind, solution, target):
                        return solution
    return None


def _tiles(block_m: int, block_n: int) -> Iterator[tuple[int, int]]:
    """The tile rounded up to 16, and then ever smaller ones. A side steps down as 240, 224, 192, 128, 64."""
    sides = [min(cdiv(side, 16) * 16, MAX_BLOCK) for side in (block_m, block_n)]
    while min(sides) >= 16:
        yield sides[0], sides[1]
        longer = sides.index(max(sides))
        sides[longer] = sides[longer] & (sides[longer] - 1) or sides[longer] // 2
