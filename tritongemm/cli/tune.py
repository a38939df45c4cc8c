"""`tritongemm tune`."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from typing import Annotated

import typer
from typer import Argument, Option

from tritongemm.cli.console import Reporter, print_columns, printable, say
from tritongemm.core.results import STATUSES
from tritongemm.formats import Workload
from tritongemm.tune import run
from tritongemm.tune.folder import TABLE
from tritongemm.tune.rows import Item
from tritongemm.tune.tuner import TIME_LIMIT

_MOST_LINES = 30

Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster whose scheduler is there.")]
TimeLimit = Annotated[
    float, Option(metavar="SECONDS", help="The most that one compile or one kernel's check may take.")
]
Jobs = Annotated[int | None, Option("--jobs", "-j", help="Compiles at a time.  [default: the cores]")]


def tune(
    paths: Annotated[list[str] | None, Argument(metavar="PATH", help="Configs, logs, shape lists, or folders.")] = None,
    shape: Annotated[
        list[str] | None, Option(metavar="MxNxK[xBATCH]", help="A size in torch's axes; repeatable.")
    ] = None,
    dtype: Annotated[str | None, Option(help="The type of --shape and of CSV rows with none.  [default: bf16]")] = None,
    layout: Annotated[str | None, Option(help="Likewise: NN is a @ b, and TN is F.linear.  [default: NN]")] = None,
    out: Annotated[str | None, Option("--out", "-o", metavar="DIR", help="[default: results/TARGET]")] = None,
    target: Annotated[str | None, Option(metavar="ARCH", help="Such as gfx942 or sm_90.  [default: the GPU]")] = None,
    search: Annotated[str, Option(metavar="auto|forks|exhaustive|served", help="Which solutions to try.")] = "auto",
    global_parameters: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE...", help="Replace the files' GlobalParameters.")
    ] = None,
    budget: Annotated[float | None, Option(metavar="SECONDS", help="The most wall time for the run.")] = None,
    cluster: Cluster = None,
    time_limit: TimeLimit = TIME_LIMIT,
    jobs: Jobs = None,
    retune: Annotated[bool, Option("--retune", help="Tune again what the folder's journal already holds.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Read and map, and compile nothing.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the groups, or after a run the winners, as JSON.")] = False,
) -> None:
    """Find the fastest right solution for each GEMM, and write results.csv, table.json and report.html.

    The exit status is 0 if every problem has a validated winner, 1 if one has none or a solution gave a wrong result,
    and 2 for bad input.
    """
    # As in Tensile, one --global-parameters may be followed by several KEY=VALUE words.
    more = [word for word in paths or () if global_parameters and re.match(r"\w+=", word) and not os.path.exists(word)]
    files, overrides = [word for word in paths or () if word not in more], [*(global_parameters or ()), *more]
    options = run.Options(
        files, shape or (), dtype, layout, out, target, search, overrides, budget, cluster, time_limit, jobs, retune
    )
    if dry_run:
        workload = run.dry_run(options, Reporter("reading"))
        _print_groups(workload, as_json)
        raise typer.Exit(2 if workload.errors else 0)
    with Reporter("tuning") as reporter:
        summary = run.run(options, reporter)
    _report_faults(summary)
    if as_json:
        print(json.dumps([row for row in summary.rows if row["winner"]]))
    elif summary.folder:
        _print_summary(summary)
    raise typer.Exit(summary.exit_status)


def _print_groups(workload: Workload, as_json: bool) -> None:
    groups = [
        {
            "source": group.source,
            "sizes": group.sizes,
            "fork_combinations": group.fork_combinations,
            "solutions": len(group.forks),
            "skipped": group.skipped,
        }
        for group in workload.groups
    ]
    if as_json:
        print(json.dumps(groups))
    elif groups:
        print_columns(
            ("source", "sizes", "problems", "fork combinations", "solutions", "type"),
            (
                (each.source, len(each.sizes), len(each.problems), each.fork_combinations, len(each.forks))
                + (each.problems[0].type.key if each.problems else f"skipped: {each.skipped}",)
                for each in workload.groups
            ),
        )


def _size(item: Item) -> str:
    m, n, batch, k = item.group.as_written(item.problem)
    return "x".join(map(str, (m, n, k, batch) if batch != 1 else (m, n, k)))


def _report_faults(summary: run.Summary) -> None:
    faults = []
    for item, outcome in summary.results:
        place = f"{item.group.source}: {_size(item)}"
        if outcome and not outcome.winner:
            faults.append(f"{place} has no winner: {outcome.why_no_winner}")
        wrong = [trial for trial in (outcome.trials if outcome else ()) if trial.status == "wrong"]
        faults += [f"{place}: {trial.solution} gave a wrong result: {trial.reason}" for trial in wrong]
    for fault in faults[:_MOST_LINES]:
        say("error", fault)
    if len(faults) > _MOST_LINES:
        say("error", f"results.csv has {len(faults) - _MOST_LINES} more such faults")
    if left := sum(outcome is None for _, outcome in summary.results):
        cause = "the run was interrupted" if summary.interrupted else "the budget ran out"
        say("warning", f"{cause} with {left} problems left; the same command goes on from here")


def _print_summary(summary: run.Summary) -> None:
    winners = [(item, row) for item, outcome in summary.results if outcome and (row := outcome.row)]
    shown = sorted(winners, key=lambda pair: -pair[0].calls * pair[1].time_us)[:_MOST_LINES]
    lines = [
        (_size(item), item.problem.type.key, row.solution, f"{row.time_us:.1f}", row.timing)
        + (
            f"{item.problem.flops / row.time_us / 1e6:.1f}",
            f"{row.vendor_us / row.time_us:.2f}x" if row.vendor_us else "-",
        )
        for item, row in shown
    ]
    if lines:
        print_columns(("size", "type", "winner", "us", "timing", "TFLOPS", "over torch"), lines)
    if len(winners) > len(shown):
        print(f"and {len(winners) - len(shown)} more")
    counts = Counter(row["status"] for row in summary.rows)
    statuses = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
    won = f"{len(winners)} of {len(summary.results)} problems have a winner for {summary.target.name}"
    print(f"\n{won}. Rows: {statuses}.")
    print(printable(f"The results are in {summary.folder}. To serve them:"))
    print(f"  tritongemm.load_table({os.path.join(summary.folder or '', TABLE)!r})")
