"""Checking a table's winners again, as after an upgrade."""

from __future__ import annotations

from typing import NamedTuple

from tritongemm.core import Problem, target_named
from tritongemm.core.keys import type_from_key
from tritongemm.selection.table import Row, Size, Stamp, Table
from tritongemm.tune.session import Listener, Session
from tritongemm.tune.tasks import Case, Depth, Outcome, Task


class Finding(NamedTuple):
    key: str
    size: Size
    before: Row
    after: Row | None
    verdict: str  # "ok", "slower", "unchecked", or the status of a solution that did not pass
    reason: str = ""


def _problem(key: str, size: Size) -> Problem:
    """A table does not hold strides or a list's members, so these are the plainest that fit."""
    kind = type_from_key(key)
    return Problem(kind, *size, members=(size[:3],) * size[3] if kind.grouping == "list" else ())


def verify(table: Table, tolerance: float, session: Session, listener: Listener) -> tuple[list[Finding], Table]:
    """Compile and validate each winner, and time it where the GPU is present. The new table lacks those that fail."""
    entries = [(key, size, row) for key, grid in table.grids.items() for size, row in grid.items()]
    problems = [_problem(key, size) for key, size, _ in entries]
    machine, name = session.machine(), table.stamp.architecture
    target = next((gpu for gpu in machine.gpus if gpu.name == name), None) or target_named(name)
    depth: Depth = "measure" if target in machine.gpus else "interpret"
    if depth == "interpret":
        listener.say("note", f"no {name} is present: the winners are compiled and interpreted, but not timed")
    if differences := table.stamp.differences(target, machine.triton):
        listener.say("note", f"{table.path} was tuned {differences}")
    tasks = [
        Task(Case(problem, target), (row.solution,), "forks", depth)
        for problem, (_, _, row) in zip(problems, entries, strict=True)
    ]
    outcomes = session.all_outcomes(tasks, listener)
    findings = [_finding(*entry, outcome, tolerance) for entry, outcome in zip(entries, outcomes, strict=True)]
    # Without the GPU the old measurements stay, and so does their stamp.
    renewed = Table(Stamp(name, target.cus, machine.triton) if depth == "measure" else table.stamp)
    for each in findings:
        if each.after or each.verdict == "unchecked":
            renewed.add(each.key, each.size, each.before)
            renewed.add(each.key, each.size, each.after or each.before)
    return findings, renewed


def _finding(key: str, size: Size, before: Row, outcome: Outcome, tolerance: float) -> Finding:
    if (after := outcome.row) is None:
        status = outcome.trials[0].status if outcome.trials else "failed"
        return Finding(key, size, before, None, "unchecked" if status == "pruned" else status, outcome.why_no_winner)
    slower = before.timing == after.timing == "measured" and after.time_us > before.time_us * (1 + tolerance)
    return Finding(key, size, before, after, "slower" if slower else "ok")
