"""How a solution's tile falls into accumulators, and what that takes of a CU."""

from __future__ import annotations

from functools import cache
from itertools import accumulate

from tritongemm.core.solution import Solution

SLAB = 64  # the rows of one wgmma
NARROW_DEPTH = 128  # of K, which one warp of the narrow kernel takes at a step


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def compiler_wave_grid(rows: int, columns: int, num_warps: int, mfma: int) -> tuple[int, int]:
    """The wave grid that Triton's AMD backend gives a single dot."""
    down = across = 1
    while down * across < num_warps:
        if rows // (2 * mfma) // down >= columns // mfma // across and down < rows // mfma:
            down *= 2
        else:
            across *= 2
    return (across, down) if across * mfma > columns else (down, across)


@cache
def portable_piece(solution: Solution) -> tuple[int, int]:
    """The shape of the equal accumulators that make up a portable tile.

    A Triton tensor's sides are powers of two, and its shape decides its wave grid. So a tile of 96, or one with a wave
    grid of its own, is several dots: the fewest that give the grid.
    """
    rows, columns = (side & -side for side in solution.tile)
    if not (solution.waves_m and solution.mfma):
        return rows, columns
    grid = (solution.waves_m, solution.num_warps // solution.waves_m)[:: -1 if solution.swap else 1]
    pieces = [
        (rows >> i, columns >> j)
        for i in range(rows.bit_length())
        for j in range(columns.bit_length())
        if rows >> i >= grid[0] * solution.mfma and columns >> j >= grid[1] * solution.mfma
    ]
    fitting = [piece for piece in pieces if compiler_wave_grid(*piece, solution.num_warps, solution.mfma) == grid]
    return max(fitting, key=lambda piece: (piece[0] * piece[1], min(piece)), default=(rows, columns))


def consumer_rows(solution: Solution) -> int:
    """The rows of a Hopper tile that one warp group holds."""
    return solution.tile[0] if solution.pingpong else solution.tile[0] * 4 // solution.num_warps


def column_parts(columns: int, capped: bool = False) -> tuple[int, ...]:
    """The widths of a Hopper or narrow tile's accumulators: 192 is 128 + 64.

    `capped` ones stop at 128: promotion needs spare registers, and Triton has no wider int8 instruction.
    """
    if columns == 0:
        return ()
    width = min(1 << columns.bit_length() - 1, 128 if capped else 256)
    return (width, *column_parts(columns - width, capped))


def placed_parts(columns: int, capped: bool = False) -> tuple[tuple[int, int], ...]:
    """Each of `column_parts` as its first column and its width."""
    widths = column_parts(columns, capped)
    return tuple(zip(accumulate(widths, initial=0), widths, strict=False))


def store_width(columns: int, out_bits: int) -> int:
    """The columns that leave a Hopper tile at a time: 128 bytes of each row, or the narrowest part."""
    return min(columns & -columns, 1024 // max(out_bits, 16))


def narrow_shares(solution: Solution) -> int:
    """The warps of the narrow kernel that lie along K. The others lie along the weights' rows."""
    return solution.block_k // NARROW_DEPTH


def narrow_scale_steps(solution: Solution) -> int:
    """The K steps whose MX scales the narrow kernel loads at once: 4096 scales, or a cache line of each row."""
    return 32 * min(128, 4096 // solution.block_n) // solution.block_k
