"""Tile order: which tile, and which part of K, each unit of work is."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels.parameters import MARKED, Config, Guard, Schedule, given


class Work(NamedTuple):
    batch: Any
    row: Any  # of the tile's corner
    column: Any
    m: Any  # where this matrix, or group, ends
    n: Any
    k: Any
    first_step: Any
    steps: Any
    slot: Any  # which of the split tiles this is; negative for a whole tile
    part: Any
    live: Any  # false for the spare units of a grouped launch
    own_column: Any  # where the outputs that are this tile's to store begin: past the corner, if it was pulled back


@triton.jit
def chiplet_order(program: tl.tensor, programs: tl.tensor, chiplets: tl.constexpr) -> tl.tensor:
    """The hardware deals programs round the chiplets. Give each chiplet, and so each L2, a run of adjacent units."""
    chiplet = program % chiplets
    return chiplet * (programs // chiplets) + tl.minimum(chiplet, programs % chiplets) + program // chiplets


@triton.jit
def _group_extent(schedule: Schedule, group: tl.tensor, config: Config) -> tl.tuple:
    """A group's first row, its (m, n, k), and its tile count."""
    if config.grouping == "list":
        start = group * 0
        m = tl.load(schedule.groups[0] + group).to(tl.int32) * schedule.m
        n = tl.load(schedule.groups[1] + group).to(tl.int32) * schedule.n
        k = tl.load(schedule.groups[2] + group).to(tl.int32) * schedule.k
    else:
        # Rows past the last offset make one more group, with no K. Clamping keeps bad offsets inside the tensors.
        real = group < schedule.batch
        start = tl.minimum(tl.maximum(tl.load(schedule.groups + group - 1, group > 0, 0), 0), schedule.m)
        m = tl.minimum(tl.maximum(tl.load(schedule.groups + group, real, schedule.m), start), schedule.m)
        n, k = schedule.n, schedule.k * real
    return start, m, n, k, tl.cdiv(m - start, config.block_m) * tl.cdiv(n, config.block_n)


@triton.jit
def locate(schedule: Schedule, unit: tl.tensor, cursor: tl.tuple, config: Config) -> tl.tuple:
    """The Work of a unit. `cursor` is a group at or before the unit's, and its first tile; the new one is returned."""
    tile, slot, part = unit, -1, 0
    if given(schedule.whole):
        # Neighbouring units take the same part of K, and so share what they load.
        split_tiles = tl.maximum((schedule.units - schedule.whole) // schedule.split, 1)
        is_split = unit >= schedule.whole
        slot = tl.where(is_split, (unit - schedule.whole) % split_tiles, -1)
        part = tl.where(is_split, (unit - schedule.whole) // split_tiles, 0)
        tile = tl.where(is_split, schedule.whole + slot, unit)

    if not given(config.grouping):
        start, m, n, k = 0, schedule.m, schedule.n, schedule.k
        tiles = tl.cdiv(m, config.block_m) * tl.cdiv(n, config.block_n)
        batch, tile = tile // tiles, tile % tiles
    else:
        group, first = cursor
        start, m, n, k, tiles = _group_extent(schedule, group, config)
        while (tile >= first + tiles) & (group < schedule.batch - (1 if config.grouping == "list" else 0)):
            group, first = group + 1, first + tiles
            start, m, n, k, tiles = _group_extent(schedule, group, config)
        cursor, batch, tile = (group, first), tl.minimum(group, schedule.batch - 1), tile - first

    # Tiles go down a band of rows, then across, so that a wave's operands stay in the cache.
    band_tiles = schedule.band * tl.maximum(tl.cdiv(n, config.block_n), 1)
    top = tile // band_tiles * schedule.band
    height = tl.maximum(tl.minimum(tl.cdiv(m - start, config.block_m) - top, schedule.band), 1)
    row = start + (top + tile % band_tiles % height) * config.block_m
    column = tile % band_tiles // height * config.block_n

    first_step, steps = part * schedule.part_steps, tl.cdiv(k, config.block_k)
    steps = tl.where(slot >= 0, tl.minimum(schedule.part_steps, steps - first_step), steps)
    left = column
    if config.pull > 0:
        left = tl.maximum(tl.minimum(column, tl.cdiv(n, config.pull) * config.pull - config.block_n), 0)
    return Work(batch, row, left, m, n, k, first_step, steps, slot, part, tile < tiles, column), cursor


@triton.jit
def is_marked(guard: Guard, work: Work) -> tl.tensor:
    """Whether the tile must be computed from the operands as they were given."""
    row = work.batch * tl.cdiv(work.m, guard.block_m) + work.row // guard.block_m
    column = work.batch * tl.cdiv(work.n, guard.block_n) + work.own_column // guard.block_n
    return tl.load(guard.rows + row) | tl.load(guard.columns + column) == MARKED
