"""From an outcome to the rows of results.csv, which speak in the source's axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tritongemm.core import Problem, Solution, Target
from tritongemm.formats.workload import Fork, Group
from tritongemm.tune.tasks import Outcome, Trial, digest

Rows = list[dict[str, Any]]


class Item(NamedTuple):
    """A problem, as one source asked for it."""

    group: Group
    problem: Problem
    calls: int

    def as_written(self, pair: Sequence[Any]) -> Sequence[Any]:
        """What lies along torch's m and n, along the source's."""
        return pair[::-1] if self.group.blas_axes else pair


def unfinished_rows(item: Item, target: Target, reason: str) -> Rows:
    return [_problem_cells(item, target) | {"status": "pruned", "reason": reason}]


def rows_of(item: Item, target: Target, outcome: Outcome) -> Rows:
    """The trials, and the forks that never became one."""
    forks = {fork.solution: fork for fork in item.group.forks}
    rows = [
        _trial_cells(item, trial, outcome) | _fork_cells(forks.pop(trial.solution, None)) for trial in outcome.trials
    ]
    for fork in forks.values():
        if reason := fork.ineligible(item.problem):
            rows.append(
                _solution_cells(item, fork.solution) | _fork_cells(fork) | {"status": "rejected", "reason": reason}
            )
    for asked in item.group.rejected:
        rows.append({"status": "rejected", "origin": "fork", **vars(asked)})
    if outcome.failure:
        rows.append({"status": "failed", "reason": outcome.failure})
    vendor = outcome.vendor
    shared = _problem_cells(item, target) | {"problem_type": outcome.key}
    shared |= {"vendor": vendor.name, "vendor_us": _short(vendor.time_us), "use_vendor": vendor.use}
    return [shared | row for row in rows]


def _short(value: float | None) -> float | None:
    return value and float(f"{value:.6g}")


def _problem_cells(item: Item, target: Target) -> dict[str, Any]:
    problem, kind = item.problem, item.problem.type
    a_dtype, b_dtype = item.as_written((kind.a.value, kind.b.value))
    return {
        "source": item.group.source,
        "target": target.name,
        **dict(zip(("m", "n", "batch", "k"), item.group.as_written(problem), strict=True)),
        **{"a_dtype": a_dtype, "b_dtype": b_dtype, "out_dtype": kind.out.value, "layout": kind.layout},
        **{"problem_type": kind.key, "problem": digest(problem), "blas_axes": item.group.blas_axes},
        **{"calls": item.calls, "flops": float(problem.flops), "bytes": float(problem.bytes)},
        **{"winner": False, "use_vendor": False, "untuned": False},
    }


def _solution_cells(item: Item, solution: Solution) -> dict[str, Any]:
    block_m, block_n = item.as_written((solution.block_m, solution.block_n))
    cells = {"solution": str(solution), "block_m": block_m, "block_n": block_n, "block_k": solution.block_k}
    return cells | {"num_warps": solution.num_warps, "num_stages": solution.num_stages}


def _fork_cells(fork: Fork | None) -> dict[str, Any]:
    if fork is None:
        return {"origin": "built-in"}
    return {"origin": "fork", "asked": fork.asked, "difference": fork.difference, "combinations": fork.combinations}


def _trial_cells(item: Item, trial: Trial, outcome: Outcome) -> dict[str, Any]:
    size = trial.checked_at and (*item.as_written(trial.checked_at[:2]), *trial.checked_at[2:])
    return {
        **_solution_cells(item, trial.solution),
        **trial.facts._asdict(),
        "wave_grid": "x".join(map(str, item.as_written(trial.facts.wave_grid))),
        "status": trial.status,
        "reason": trial.reason,
        "max_error": _short(trial.max_error),
        "checked_at": "x".join(map(str, size or ())),
        "time_us": _short(trial.time_us),
        "timing": outcome.timing if trial.time_us else "",
        "tflops": _short(trial.time_us and item.problem.flops / trial.time_us / 1e6),
        "scratch_bytes": trial.scratch_bytes,
        "untuned": trial.untuned,
        "winner": trial.solution == outcome.winner,
    }
