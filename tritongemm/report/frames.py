"""results.csv as tidy frames. No ratio here sets an estimate against a measurement."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tritongemm.core import results as schema

Results: TypeAlias = "pd.DataFrame | str | os.PathLike[str]"  # a frame from `load_results`, or what that takes

_SIZES = ["m", "n", "k", "batch"]
_CONTEST = ["source", "target", "problem"]  # rows that agree in these competed
_DTYPES: dict[type, Any] = {int: "Int64", float: "float64", bool: "bool", str: "str"}


def load_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each problem and solution, from a run's folder or its results.csv."""
    rows = schema.read_rows(Path(path, schema.FILE) if Path(path).is_dir() else path)
    return pd.DataFrame(
        {name: pd.Series([row[name] for row in rows], dtype=_DTYPES[kind]) for name, kind in schema.COLUMNS.items()}
    )


def _frame(results: Results) -> pd.DataFrame:
    return results if isinstance(results, pd.DataFrame) else load_results(results)


def winners(results: Results) -> pd.DataFrame:
    """Each problem's winning row, beside its rivals.

    `speedup` is torch's time over the winner's. `file_best` and `file_best_us` are the best solution that the file
    asked for, and `untuned_us` is the time of what `gemm` runs with no table of yours.
    """
    rows = _frame(results)
    valid = rows[rows.status == "ok"].sort_values("time_us", kind="stable")
    best, on = rows[rows.winner], [*_CONTEST, "timing"]
    for chosen, names in (
        (valid.origin == "fork", {"solution": "file_best", "time_us": "file_best_us"}),
        (valid.untuned, {"time_us": "untuned_us"}),
    ):
        best = best.merge(valid[chosen].drop_duplicates(on)[[*on, *names]].rename(columns=names), "left", on)
    return best.assign(speedup=(best.vendor_us / best.time_us).where(best.timing == "measured"))


def speedups(results: Results) -> pd.DataFrame:
    """The winners that were timed beside torch, by `saved_us`, the time saved over all calls. Losses come last."""
    best = winners(results).dropna(subset="speedup")
    best = best.assign(saved_us=(best.vendor_us - best.time_us) * best.calls.fillna(1).astype(float))
    columns = ["source", "problem_type", *_SIZES, "calls", "solution", "time_us", "vendor_us", "speedup", "saved_us"]
    return best[columns].sort_values("saved_us", ascending=False, ignore_index=True)


def unsolved(results: Results) -> pd.DataFrame:
    """For each problem with no winner, its gravest row."""
    rows = _frame(results)
    lost = rows[~rows.groupby(_CONTEST).winner.transform("any").astype(bool)]
    return _gravest_first(lost).drop_duplicates(_CONTEST, ignore_index=True)


def _gravest_first(rows: pd.DataFrame) -> pd.DataFrame:
    gravity = {"wrong": 0, "failed": 1, "rejected": 2}
    return rows.sort_values("status", key=lambda status: status.map(gravity).astype(float), kind="stable")


def rejections(results: Results) -> pd.DataFrame:
    """How many `rows` and `problems` met each status but ok, by reason. Figures that vary in a reason read N."""
    rows = _frame(results)
    rows = rows[rows.status != "ok"]
    pattern = rows.reason.str.replace(r"\b\d+(?:[.,]\d+)*(?:e[-+]?\d+)?x?\b", "N", regex=True)
    counts = (
        rows.assign(pattern=pattern)
        .groupby(["status", "pattern"], as_index=False)
        .agg(
            reason=("reason", "first"),
            forms=("reason", "nunique"),
            rows=("reason", "size"),
            problems=("problem", "nunique"),
        )
    )
    counts = counts.assign(reason=counts.reason.where(counts.forms == 1, counts.pattern))
    ordered = _gravest_first(counts.sort_values("rows", ascending=False))
    return ordered[["status", "reason", "rows", "problems"]].reset_index(drop=True)


def compare(before: Results, after: Results) -> pd.DataFrame:
    """The winners of two runs side by side, the worst change first. Sizes are in torch's axes.

    `speedup` is the time before over the time after. It is NaN for a problem that only one run has, and where one time
    is measured and the other estimated.
    """
    on = ["problem", "problem_type", *_SIZES]

    def side(results: Results) -> pd.DataFrame:
        best = in_torch_axes(winners(results)).sort_values(["timing", "time_us"], ascending=[False, True])
        return best.drop_duplicates(on)[[*on, "solution", "time_us", "timing"]]

    both = side(before).merge(side(after), "outer", on, suffixes=("_before", "_after"))
    speedup = (both.time_us_before / both.time_us_after).where(both.timing_before == both.timing_after)
    return both.assign(speedup=speedup).sort_values("speedup", ignore_index=True)


def in_torch_axes(rows: pd.DataFrame) -> pd.DataFrame:
    pairs = {"m": "n", "n": "m", "block_m": "block_n", "block_n": "block_m"}
    return rows.assign(**{name: rows[name].mask(rows.blas_axes, rows[other]) for name, other in pairs.items()})


def geometric_mean(ratios: pd.Series) -> float:
    """Of those that are there; NaN if none is."""
    return float(np.exp(np.log(ratios[(ratios > 0) & (ratios < np.inf)]).mean()))
