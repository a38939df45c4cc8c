"""`tritongemm report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tritongemm.cli.console import print_columns, printable

_SHOWN = 10  # at each end of a comparison


def report(
    run: Annotated[Path, Argument(help="A run's folder, or its results.csv.")],
    later: Annotated[Path | None, Argument(help="A second run, to compare with the first.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="The page to write.")] = None,
) -> None:
    """Write a run's report.html again. Given two runs, compare them and write comparison.html beside the second."""
    from tritongemm.report import frames, write_report

    if later:
        _print_change(frames.compare(run, later))
    else:
        results = frames.load_results(run)
        timed = frames.speedups(results).speedup
        print(f"{results.winner.sum()} problems have a winner, and {len(frames.unsolved(results))} have none")
        if len(timed):
            print(f"{frames.geometric_mean(timed):.2f}x over torch; slower on {(timed < 1).sum()} of {len(timed)}")
    print(printable(f"wrote {write_report(later, run, out) if later else write_report(run, out=out)}"))


def _print_change(change: Any) -> None:
    from tritongemm.report.frames import geometric_mean

    shared = change.dropna(subset="speedup")
    ends = shared if len(shared) <= 2 * _SHOWN else shared.iloc[[*range(_SHOWN), *range(-_SHOWN, 0)]]
    if len(ends):
        print_columns(
            ("type", "MxNxKxBATCH", "us before", "us after", "speed-up", ""),
            (
                (row.problem_type, f"{row.m}x{row.n}x{row.k}x{row.batch}", f"{row.time_us_before:.1f}")
                + (f"{row.time_us_after:.1f}", f"{row.speedup:.2f}x", row.timing_after)
                for row in ends.itertuples()
            ),
        )
    for timing, rows in shared.groupby("timing_after"):
        print(f"{geometric_mean(rows.speedup):.2f}x, the geometric mean of {len(rows)} {timing} problems")
    if len(shared) < len(change):
        print(f"{len(change) - len(shared)} problems are in one run only, or are measured in only one")
