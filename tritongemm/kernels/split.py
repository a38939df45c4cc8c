"""Split-K with the same bits every time: the last part to arrive adds all parts, in order. Nothing waits."""

import triton
import triton.language as tl

from tritongemm.kernels.parameters import Config, Partials, Schedule
from tritongemm.kernels.schedule import Work


@triton.jit
def meet(
    sums: tl.tuple, rows: tl.tensor, columns: tl.tensor, partials: Partials, schedule: Schedule, work: Work,
    share: tl.constexpr, shares: tl.constexpr, config: Config,
) -> tl.tuple:  # fmt: skip
    """Hand in one part's equal pieces. Returns whether it was the last part and, if so, the pieces' totals.

    A tile that is held by several warp groups has that many `shares`, which meet separately.
    """
    area: tl.constexpr = sums[0].shape[0] * sums[0].shape[1]
    size: tl.constexpr = len(sums) * area
    meeting = work.slot * shares + share
    # Strips of 8 columns make a warp's part of an accumulator contiguous.
    places = columns // 8 * (8 * sums[0].shape[0]) + columns % 8 + rows * 8
    first = partials.sums + meeting.to(tl.int64) * schedule.split * size
    for piece in tl.static_range(len(sums)):
        tl.store(first + (work.part * size + piece * area) + places, sums[piece], cache_modifier=".cg")
    tl.debug_barrier()
    is_last = tl.atomic_add(partials.counters + meeting, 1, sem="acq_rel") == schedule.split - 1
    if is_last:
        tl.store(partials.counters + meeting, 0)
        sums = [(places * 0).to(config.sums) for _ in sums]
        for part in range(0, schedule.split, config.unroll):
            for ahead in tl.static_range(config.unroll):
                present = places * 0 + (part + ahead) < schedule.split
                totals = ()
                for piece in tl.static_range(len(sums)):
                    source = first + ((part + ahead) * size + piece * area) + places
                    totals += (sums[piece] + tl.load(source, present, 0, cache_modifier=".cg"),)
                sums = totals
    return is_last, sums
