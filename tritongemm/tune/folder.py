"""A run's output folder. Runs that share one take turns at it, and each adds to what is there."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from tritongemm.core import InputError, Solution, results
from tritongemm.selection.table import Size, Stamp, Table
from tritongemm.tune import journal
from tritongemm.tune.rows import Rows
from tritongemm.tune.tasks import Outcome

TABLE, LOG = "table.json", "workers.log"


class Folder:
    """Making one checks that it can be written and added to, before any work is spent."""

    def __init__(self, path: Path, stamp: Stamp, measuring: bool, retune: bool) -> None:
        self.path, self.stamp, self.measuring, self.retune = path, stamp, measuring, retune
        try:
            path.mkdir(parents=True, exist_ok=True)
            self.lock = FileLock(path / ".lock")
            with self.lock:
                grids, _ = self._table().grids, self._rows()
        except OSError as error:
            raise InputError(f"{path}: the results cannot be written there: {error.strerror}") from None
        self.solutions: frozenset[Solution] = frozenset(
            row.solution for grid in grids.values() for row in grid.values()
        )

    def _table(self) -> Table:
        table = Table.read(self.path / TABLE) if (self.path / TABLE).exists() else Table(self.stamp)
        if (theirs := table.stamp.architecture) != (ours := self.stamp.architecture):
            raise InputError(f"{table.path} is for {theirs}, and this run is for {ours}; give --out another folder")
        return table

    def _rows(self) -> Rows:
        return results.read_rows(self.path / results.FILE) if (self.path / results.FILE).exists() else []

    def record(self, key: str, outcome: Outcome) -> None:
        with self.lock:
            journal.append(self.path, key, outcome)

    def write(self, outcomes: Collection[Outcome], finished: Rows, unfinished: Rows) -> int:
        """Returns how many of the winners lost to one that the table had."""
        with self.lock:
            old = self._rows()
            if not self.measuring:
                measured = {row["problem"] for row in old if row["timing"] == "measured"}
                finished = [row for row in finished if row["problem"] not in measured]
            standing = self._standing(old, finished)
            kept = self._write_table(outcomes, {_entry(row) for row in standing if row["winner"]})
            known = {row["problem"] for row in standing + finished}
            unfinished = [row for row in unfinished if row["problem"] not in known]
            results.write_rows(self.path / results.FILE, standing + _with_added_cells(finished, old) + unfinished)
        return kept

    def _standing(self, old: Rows, finished: Rows) -> Rows:
        """The rows that stay: a problem's from other files, and the times that an attempt with no winner lacks."""
        resolved = cache(os.path.realpath)

        def contest(row: dict[str, Any]) -> Hashable:
            return row["problem"], self.retune or resolved(row["source"].rpartition(":")[0])  # a group's line can move

        tried, won = set(map(contest, finished)), {contest(row) for row in finished if row["winner"]}
        timings = {row["problem"]: row["timing"] for row in finished if row["winner"]}
        wrong = {(row["problem"], row["solution"]) for row in finished if row["status"] == "wrong"}
        rows = [
            row
            for row in old
            if (contest(row) not in tried or (row["timing"] and contest(row) not in won))
            and (row["problem"], row["solution"]) not in wrong
        ]
        # Beside a new winner, another file's rows stay only if they have a winner with the same kind of time.
        rivals = {contest(row) for row in rows if row["winner"] and row["timing"] == timings.get(row["problem"])}
        return [row for row in rows if row["problem"] not in timings or contest(row) in rivals]

    def _write_table(self, outcomes: Collection[Outcome], standing: Collection[tuple[str, Size, str]]) -> int:
        table, new, kept = self._table(), Table(self.stamp), 0
        comparable = table.stamp == self.stamp and not self.retune
        statuses: dict[tuple[str, Size, str], str] = {}
        for outcome in sorted(outcomes, key=lambda each: -each.row.time_us if each.row else 0):
            statuses |= {(outcome.key, outcome.size, str(trial.solution)): trial.status for trial in outcome.trials}
            if row := outcome.row:
                new.add(outcome.key, outcome.size, row)  # where two share a size, the faster stays
        for key, size in {(outcome.key, outcome.size) for outcome in outcomes}:
            old, row = table.grids.get(key, {}).get(size), new.grids.get(key, {}).get(size)
            if old is None or (old.timing == "measured" and not self.measuring):
                continue
            entry = key, size, str(old.solution)
            if statuses.get(entry) == "wrong":
                del table.grids[key][size]
            elif row and comparable and entry in standing and entry not in statuses and old.timing == row.timing:
                new.grids[key][size] = min(row, old, key=lambda each: each.time_us)
                kept += old.time_us < row.time_us
        table.merge(new)
        # While any row from an older Triton is left, the table keeps its stamp, and so still warns when it is loaded.
        if len(table) == len(new) and all(table.grids[key] == grid for key, grid in new.grids.items()):
            table.stamp = self.stamp
        table.write(self.path / TABLE)
        return kept


def _entry(row: dict[str, Any]) -> tuple[str, Size, str]:
    """A row's type, size and solution, as the table has them."""
    m, n = (row["n"], row["m"]) if row["blas_axes"] else (row["m"], row["n"])
    return row["problem_type"], (m, n, row["k"], row["batch"]), row["solution"]


def _with_added_cells(rows: Rows, old: Rows) -> Rows:
    """What a user wrote in columns of their own stays with its problem and solution."""
    names = [name for name in (old[0] if old else ()) if name not in results.COLUMNS]
    if not names:
        return rows
    cells = {(row["problem"], row["solution"]): row for row in old if any(row[name] for name in names)}
    blank = dict.fromkeys(names, "")
    return [row | {x: cells.get((row["problem"], row.get("solution", "")), blank)[x] for x in names} for row in rows]
