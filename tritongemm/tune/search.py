"""Which solutions are timed, and for how long. These are pure functions, so recorded timings can replay them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

KERNELS = 8  # compiled for one problem
ENTRANTS = 16  # timed for one problem
FINALISTS = 5
MARGIN = 1.10  # a heat's noise is a few percent
TIE = 1.01
_DEPTH = 48  # how far down the model's ranking to look
_PER_KERNEL = 3
_LONG_US = 1000


def shortlist(
    estimates: Mapping[T, float], kernel_of: Callable[[T], Hashable | None], kernels: int = KERNELS
) -> list[T]:
    """The model's best, over at most `kernels` compiled kernels. `kernel_of` is None for what cannot be entered.

    Solutions that differ only in run-time values share a kernel. They cost no compile, so where a call is short they
    are entered on top.
    """
    ranked = sorted(estimates, key=estimates.__getitem__)
    most = ENTRANTS * kernels // KERNELS if ranked and estimates[ranked[0]] < _LONG_US else kernels
    chosen: list[T] = []
    uses: Counter[Hashable] = Counter()
    for candidate, kernel in islice(((each, key) for each in ranked if (key := kernel_of(each)) is not None), _DEPTH):
        if uses[kernel] < _PER_KERNEL and (kernel in uses or len(uses) < kernels):
            uses[kernel] += 1
            chosen.append(candidate)
        if len(chosen) == most:
            break
    return chosen


def race(
    entrants: Sequence[T],
    time: Callable[[Sequence[T], bool], Sequence[float]],
    classes: Iterable[Collection[T]] = (),
    margin: float | None = None,
) -> tuple[dict[T, float], dict[T, float]]:
    """The finalists' times, and the times at which the others were dropped.

    `time(some, final)` times them in turns: briefly, or with `final` at length. The best of each of `classes` always
    reaches the final. With a `margin`, so does everything within that factor of the best; infinity drops nothing.
    """
    heat: dict[T, float] = {}
    finalists = list(entrants)
    if margin != float("inf") and len(entrants) > (1 if margin else FINALISTS):
        heat = dict(zip(entrants, time(entrants, False), strict=True))
        ranked = sorted(heat, key=heat.__getitem__)
        close = [each for each in ranked if heat[each] <= heat[ranked[0]] * (margin or MARGIN)]
        leaders = [each for members in classes for each in islice(filter(members.__contains__, ranked), 1)]
        finalists = list(dict.fromkeys([*(close if margin else close[:FINALISTS]), *leaders]))
    final = dict(zip(finalists, time(finalists, True), strict=True))
    return final, {each: time_us for each, time_us in heat.items() if each not in final}


def standings(times: Mapping[T, float], favoured: Collection[T] = ()) -> list[T]:
    """Best first. A tie goes to one of `favoured`, since a table with fewer kernels compiles less when it serves."""
    return sorted(times, key=lambda each: times[each] / (TIE if each in favoured else 1))
