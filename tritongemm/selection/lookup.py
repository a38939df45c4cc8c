"""Choosing a solution: an exact row, else the rows nearby, else the cost model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tritongemm.core import Problem, Solution, Target
from tritongemm.selection.candidates import served
from tritongemm.selection.cost import estimate_us
from tritongemm.selection.table import Table, size_of


class Choice(NamedTuple):
    solution: Solution
    source: str  # "exact", "neighbours" or "model"
    reason: str
    time_us: float
    timing: str = "estimated"
    use_vendor: bool = False


class Selector:
    def __init__(self, target: Target, own: Sequence[Table] = (), shipped: Sequence[Table] = ()) -> None:
        self.target, self.tables = target, [*own, *shipped]

    def choose(self, problem: Problem) -> Choice:
        for table in self.tables:
            if row := table.grids.get(problem.type.key, {}).get(size_of(problem)):
                return Choice(
                    row.solution, "exact", f"{table.path} has this size", row.time_us, row.timing, row.use_vendor
                )
        solutions = served(problem.type, self.target)
        time_us, solution = min(zip(estimate_us(problem, solutions, self.target), solutions, strict=True))
        return Choice(solution, "model", "no table has a row near this size", time_us)

    def without_scratch(self, problem: Problem) -> Solution:
        return served(problem.type, self.target)[0]
