"""A run's output folder. Runs that share one take turns at it, and each adds to what is there."""

from __future__ import annotations

from collections.abc import Collection, Hashable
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
        """Returns how many of the winners lost to a row that the table had."""
        with self.lock:
            kept = self._write_table(outcomes)
            self._write_rows(finished, unfinished)
        return kept

    def _write_table(self, outcomes: Collection[Outcome]) -> int:
        table, new, kept = self._table(), Table(self.stamp), 0
        statuses: dict[tuple[str, Size, Solution], str] = {}
        for outcome in sorted(outcomes, key=lambda each: -each.row.time_us if each.row else 0):
            statuses |= {(outcome.key, outcome.size, trial.solution): trial.status for trial in outcome.trials}
            if row := outcome.row:
                new.add(outcome.key, outcome.size, row)  # where two share a size, the faster stays
        for key, size in {(outcome.key, outcome.size) for outcome in outcomes}:
            old, row = table.grids.get(key, {}).get(size), new.grids.get(key, {}).get(size)
            if old is None or (old.timing == "measured" and not self.measuring):
                continue
            status, comparable = statuses.get((key, size, old.solution)), table.stamp == self.stamp and not self.retune
            if status == "wrong":
                del table.grids[key][size]
            elif row and comparable and not status and old.timing == row.timing and old.time_us < row.time_us:
                new.grids[key][size], kept = old, kept + 1
        table.merge(new)
        # While any row from an older Triton is left, the table keeps its stamp, and so still warns when it is loaded.
        if len(table) == len(new) and all(table.grids[key] == grid for key, grid in new.grids.items()):
            table.stamp = self.stamp
        table.write(self.path / TABLE)
        return kept

    def _write_rows(self, finished: Rows, unfinished: Rows) -> None:
        """A problem's new rows replace those from the same file, but an attempt with no winner erases no time."""

        def contest(row: dict[str, Any]) -> Hashable:
            return row["problem"], self.retune or row["source"].rpartition(":")[0]  # a group's line can move

        old = self._rows()
        if not self.measuring:
            measured = {row["problem"] for row in old if row["timing"] == "measured"}
            finished = [row for row in finished if row["problem"] not in measured]
        tried, won = set(map(contest, finished)), {contest(row) for row in finished if row["winner"]}
        wrong = {(row["problem"], row["solution"]) for row in finished if row["status"] == "wrong"}
        rows = [
            row
            for row in old
            if (contest(row) not in tried or (row["timing"] and contest(row) not in won))
            and (row["problem"], row["solution"]) not in wrong
        ]
        known = {row["problem"] for row in rows + finished}
        unfinished = [row for row in unfinished if row["problem"] not in known]
        results.write_rows(self.path / results.FILE, rows + finished + unfinished)
