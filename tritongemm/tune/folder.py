"""A run's output folder. Runs that share one take turns at it, and each adds to what is there."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from tritongemm.core import InputError, Solution, results
from tritongemm.selection.table import Stamp, Table
from tritongemm.tune import journal
from tritongemm.tune.rows import Rows
from tritongemm.tune.tasks import Outcome

TABLE, LOG = "table.json", "workers.log"


class Folder:
    """Making one checks that it can be written and added to, before any work is spent."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path, self.stamp = path, stamp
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

    def write(self, outcomes: Iterable[Outcome], finished: Rows, unfinished: Rows) -> None:
        with self.lock:
            self._write_table(outcomes)
            self._write_rows(finished, unfinished)

    def _write_table(self, outcomes: Iterable[Outcome]) -> None:
        table, new = self._table(), Table(self.stamp)
        rows = [(outcome, row) for outcome in outcomes if (row := outcome.row)]
        for outcome, row in sorted(rows, key=lambda pair: -pair[1].time_us):  # where two share a size, the faster stays
            new.add(outcome.key, outcome.size, row)
        table.merge(new)
        # While any row from an older Triton is left, the table keeps its stamp, and so still warns when it is loaded.
        if table.grids == new.grids:
            table.stamp = self.stamp
        table.write(self.path / TABLE)

    def _write_rows(self, finished: Rows, unfinished: Rows) -> None:
        """A problem's new rows replace its old ones, except that estimates never replace measurements."""

        def problems(rows: Iterable[dict[str, object]]) -> set[object]:
            return {row["problem"] for row in rows}

        old = self._rows()
        measured_before, measured_now = (
            problems(row for row in rows if row.get("timing") == "measured") for rows in (old, finished)
        )
        replaced = problems(finished) - (measured_before - measured_now)
        rows = [row for row in old if row["problem"] not in replaced]
        rows += [row for row in finished if row["problem"] in replaced]
        known = problems(rows)
        results.write_rows(self.path / results.FILE, rows + [row for row in unfinished if row["problem"] not in known])
