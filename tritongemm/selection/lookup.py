"""Choosing a solution: an exact row, else the rows nearby, else the cost model.

A nearby row does not hand its winner over, since one row more can add a wave. It corrects the model: by as much as the
model underrates the winner at that row, it is favoured here, and the less so the farther away the row is.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property, lru_cache
from math import exp, hypot, inf, log2
from typing import Any, NamedTuple

import numpy as np

from tritongemm.core import Problem, ProblemType, Solution, Target
from tritongemm.selection.candidates import is_outdone, is_small, served
from tritongemm.selection.cost import Terms, Traits, calibration_of, kernels_of, terms_of, times_us, traits_of
from tritongemm.selection.legality import rejection
from tritongemm.selection.table import Row, Size, Table, size_of

REACH = 1.5  # in doublings, over m, n, k and batch: a row farther away says nothing
_SPREAD = 0.7  # the distance at which a row's say has fallen to 1/e
_NEIGHBOURS = 2
_BONUS = 1.02  # what a winner gets on top, to break ties
_LEAST_SIZE = (16, 16, 16, 1)  # sizes under the smallest tile's are alike


class Choice(NamedTuple):
    solution: Solution
    source: str  # "exact", "neighbours" or "model"
    reason: str
    time_us: float
    timing: str = "estimated"
    use_vendor: bool = False


def _alike(family: str) -> str:
    """Types of one width run at one speed, so they share their neighbours."""
    return family.replace("bfloat16", "float16").replace("e5m2", "e4m3fn").replace("fnfnuz", "fnuz")


def _counts(row: Row, target: Target) -> bool:
    """A run with no GPU cannot validate the Hopper kernel, so its estimated winners are not the best there."""
    return row.timing == "measured" or not target.is_hopper


def _place(size: Size) -> tuple[float, ...]:
    return tuple(map(log2, map(max, size, _LEAST_SIZE)))


class _Ranking:
    """One problem type's candidates, with the rows of its family that have a say."""

    def __init__(self, kind: ProblemType, target: Target, tables: Sequence[Table]) -> None:
        self.kind, self.target, self.rates = kind, target, calibration_of(target).rates
        self.rows = [
            (table, size, row)
            for table in tables
            for key, grid in table.grids.items()
            if _alike(key.partition(" -> ")[0]) == _alike(kind.family)
            for size, row in grid.items()
            if _counts(row, target)
        ]
        built_in = served(kind, target)
        tuned = {
            solution for solution in {row.solution for *_, row in self.rows} if not rejection(kind, solution, target)
        }
        self.rows = [entry for entry in self.rows if entry[2].solution in tuned]
        self.solutions = [*built_in, *sorted(tuned.difference(built_in))]
        if not built_in:
            raise ValueError(f"no kernel can run {kind.key} on {target.name}")
        self.index = {solution: place for place, solution in enumerate(self.solutions)}
        self.kernels = kernels_of(kind, self.solutions, target)
        # Factors on the times, which leave out what the model may not pick by itself: for large problems, and small.
        small = np.where(np.arange(len(self.solutions)) < len(built_in), 1.0, inf)
        self._open = np.where([is_outdone(kind, each, target) for each in self.solutions], inf, small), small
        self._terms: dict[Traits, Terms] = {}
        self._doubts: dict[int, float] = {}

    @cached_property
    def places(self) -> tuple[Any, Any]:
        sizes = np.array([size for _, size, _ in self.rows], float)
        places = np.log2(np.maximum(sizes, _LEAST_SIZE))
        return -2 * places, (places * places).sum(1)

    def times(self, problem: Problem) -> Any:
        if not (terms := self._terms.get(traits := traits_of(problem))):
            terms = self._terms[traits] = terms_of(self.kind, traits, self.kernels, self.rates, self.target)
        times = times_us(problem, terms, self.rates, self.target)
        return times if problem.k else np.where(self.kernels.tma, inf, times)

    def open_to(self, problem: Problem) -> Any:
        return self._open[is_small(problem)]

    def neighbours(self, problem: Problem) -> list[tuple[int, float]]:
        """The nearest rows within reach, and the square of their distances."""
        if not self.rows:
            return []
        place, (doubled, squares) = _place(size_of(problem)), self.places
        distances, own, near = doubled.dot(place) + squares, hypot(*place) ** 2, []
        for _ in range(_NEIGHBOURS):
            if (distance := distances.item(row := int(distances.argmin())) + own) > REACH**2:
                break
            near.append((row, distance))
            distances[row] = inf
        return near

    def doubt(self, row: int) -> float:
        """How many times slower than its own choice the model holds a row's winner to be, at that row."""
        if row not in self._doubts:
            _, size, found = self.rows[row]
            times = self.times(problem := Problem(self.kind, *size))
            self._doubts[row] = float(
                min(times[self.index[found.solution]] / (times * self.open_to(problem)).min(), 1e3)
            )
        return self._doubts[row]

    def choose(self, problem: Problem) -> Choice:
        times, near = self.times(problem), self.neighbours(problem)
        best = int((times * self.open_to(problem)).argmin())
        score, voter = times.item(best), None
        for row, distance in near:
            place = self.index[self.rows[row][2].solution]
            favoured = times.item(place) / (self.doubt(row) * _BONUS) ** exp(-max(distance, 0) / _SPREAD**2)
            if favoured < score:
                best, score, voter = place, favoured, row
        if voter is None:
            why = "the cost model prefers it to the winners nearby" if near else "no table has a row near this size"
            return Choice(self.solutions[best], "model", why, times.item(best))
        table, size, _ = self.rows[voter]
        return Choice(
            self.solutions[best], "neighbours", f"it won at (m, n, k, batch) = {size} in {table.path}", times.item(best)
        )


class Selector:
    """Chooses for one target. `own` are the user's tables, which come before the `shipped` ones."""

    def __init__(self, target: Target, own: Sequence[Table] = (), shipped: Sequence[Table] = ()) -> None:
        self.target, self.own, self.shipped = target, own, shipped
        self._ranking = lru_cache(1024)(self._new_ranking)

    def _new_ranking(self, kind: ProblemType, own: bool) -> _Ranking:
        # The shipped rows have no activation, and would pull a call with one away from the tiles that hide it.
        return _Ranking(kind, self.target, self.own if own else () if kind.epilogue.activation else self.shipped)

    def choose(self, problem: Problem) -> Choice:
        if self.own:
            ranking = self._ranking(problem.type, True)
            if found := self._exact(self.own, problem):
                return found
            if ranking.neighbours(problem) and (near := ranking.choose(problem)).source == "neighbours":
                return near
        return self._exact(self.shipped, problem) or self._ranking(problem.type, False).choose(problem)

    def _exact(self, tables: Sequence[Table], problem: Problem) -> Choice | None:
        key, size = problem.type.key, size_of(problem)
        for table in tables:
            if (row := table.grids.get(key, {}).get(size)) and self._is_usable(table, row, problem):
                return Choice(
                    row.solution, "exact", f"{table.path} has this size", row.time_us, row.timing, row.use_vendor
                )
        return None

    def _is_usable(self, table: Table, row: Row, problem: Problem) -> bool:
        if reason := rejection(problem.type, row.solution, self.target):
            warnings.warn(
                f"{table.path}: {row.solution} cannot run {problem.type.key}: {reason}. The row is not used.",
                stacklevel=2,
            )
        return not reason and _counts(row, self.target) and (problem.k > 0 or not row.solution.uses_tma)

    def without_scratch(self, problem: Problem) -> Solution:
        """The best solution that is sure to need no memory beyond the output: portable, and not split."""
        ranking = self._ranking(problem.type, False)
        needs = (ranking.kernels.split > 1) | (ranking.kernels.tma > 0) | (ranking.kernels.thin > 0)
        return ranking.solutions[int(np.where(needs, inf, ranking.times(problem) * ranking._open[True]).argmin())]
