"""report.html: one page that needs no other file and no network."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from tritongemm.core import VERSION, InputError
from tritongemm.core.files import write_atomically
from tritongemm.report import charts, frames

MOST_ROWS = 5000  # of a table; results.csv has the rest


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= 10 * size:
            return f"{microseconds / size:,.1f} {unit}"
    return f"{microseconds:,.{2 if abs(microseconds) < 100 else 0}f} µs"


def totals(best: pd.DataFrame) -> dict[str, Any]:
    """The headline figures of a run's winners. A figure that the run cannot give is NaN or 0."""
    timed, calls = best.dropna(subset="speedup"), best.calls.fillna(1).astype(float)
    # Gains are averaged over one kind of time, and over measurements if there are any.
    alike = best[best.timing == "measured"] if (best.timing == "measured").any() else best
    return {
        "problems": len(best),
        "estimated": int((best.timing != "measured").sum()),
        "timed": len(timed),
        "losses": int((timed.speedup < 1).sum()),
        "torch_us": (timed.vendor_us * calls).sum(),
        "tuned_us": (timed.time_us * calls).sum(),
        "speedup": frames.geometric_mean(timed.speedup),
        "timing": "measured" if (alike.timing == "measured").any() else "estimated",
        "over_file": frames.geometric_mean(alike.file_best_us / alike.time_us),
        "over_untuned": frames.geometric_mean(alike.untuned_us / alike.time_us),
    }


def _mapping(results: pd.DataFrame) -> pd.DataFrame:
    """What became of each MatrixInstruction. A config that has none is listed by all that it asked."""
    forks = results[(results.origin == "fork") & (results.solution != "")]
    forks = forks.assign(asked=forks.asked.str.extract(r"(MatrixInstruction \[[^]]*\])")[0].fillna(forks.asked))

    def distinct(cells: pd.Series) -> str:
        return "; ".join(sorted({str(cell) for cell in cells.dropna().unique()} - {""}))

    listed = {name: (name, distinct) for name in ("block_k", "wave_grid", "instruction", "difference")}
    groups = forks.groupby(["asked", "a_dtype", "block_m", "block_n", "num_warps"], as_index=False)
    return groups.agg(**listed, solutions=("solution", "nunique"), wins=("winner", "sum"))


def write_report(
    run: str | os.PathLike[str],
    baseline: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a run's report.html, or with a `baseline` run its comparison.html, and return the path."""
    results, folder = frames.load_results(run), Path(run) if Path(run).is_dir() else Path(run).parent
    best = frames.winners(results)
    best = best.assign(weight=best.time_us * best.calls.fillna(1).astype(float)).sort_values("weight", ascending=False)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tritongemm.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"duration": duration, "size": charts.size_text}
    templates.tests["known"] = pd.notna
    page = templates.get_template("template.html").render(
        version=VERSION,
        most_rows=MOST_ROWS,
        results=results,
        targets=sorted(set(results.target)),
        best=best,
        totals=totals(best),
        losses=best[best.speedup < 1].sort_values("speedup"),
        unsolved=frames.unsolved(results),
        roofline=charts.roofline(best),
        grids=charts.grid_maps(frames.in_torch_axes(best)),
        mapping=_mapping(results),
        rejections=frames.rejections(results),
        baseline=baseline,
        change=None if baseline is None else frames.compare(baseline, results),
        geometric_mean=frames.geometric_mean,
    )
    path = Path(out or folder / ("report.html" if baseline is None else "comparison.html"))
    try:
        write_atomically(path, page)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return path
