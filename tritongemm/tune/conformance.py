"""How much of a folder of Tensile configs maps, compiles and validates."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritongemm import formats
from tritongemm.core import InputError, ProblemType, Target, target_named
from tritongemm.formats.reader import YAML_SUFFIXES
from tritongemm.selection.candidates import served
from tritongemm.tune.reduced import reduced
from tritongemm.tune.run import DEFAULT_TARGET
from tritongemm.tune.session import Listener, Session
from tritongemm.tune.tasks import Case, Depth, Outcome, Task

Examples = dict[ProblemType, tuple[str, Task]]  # for each type, the first source that has it and a small task


def map_corpus(corpus: Path, target: Target) -> tuple[dict[str, Any], Examples]:
    inside = (file for file in corpus.rglob("*") if file.suffix.lower() in YAML_SUFFIXES)
    files = [corpus] if corpus.is_file() else sorted(inside)
    if not files:
        raise InputError(f"{corpus}: " + ("it holds no YAML files" if corpus.exists() else "No such file or directory"))
    seconds: dict[str, float] = {}
    counts: Counter[str] = Counter()
    skipped: Counter[str] = Counter()
    faults: list[str] = []
    examples: Examples = {}
    for file in files:
        start = time.perf_counter()
        workload = formats.read([file], target)
        seconds[str(file)] = time.perf_counter() - start
        faults += map(str, workload.errors)
        counts["files_mapped"] += not workload.errors
        skipped.update(group.skipped for group in workload.groups if group.skipped)
        for group in (group for group in workload.groups if not group.skipped):
            kinds = {problem.type for problem in group.problems}
            solved = bool(group.forks) or all(served(kind, target) for kind in kinds)
            counts["groups_with_forks" if group.forks else "groups_with_built_ins"] += solved
            counts.update(
                problems=len(group.problems), fork_combinations=group.fork_combinations, solutions=len(group.forks)
            )
            faults += [] if solved else [f"{group.source}: no legal solution"]
            _add_examples(examples, group, target)
    slowest = max(seconds, key=seconds.__getitem__)
    return {
        "target": target.name,
        "files": len(files),
        **counts,
        "groups_skipped": dict(skipped.most_common()),
        "problem_types": len(examples),
        "seconds": round(sum(seconds.values()), 2),
        "slowest_file": Path(slowest).name,
        "slowest_seconds": round(seconds[slowest], 2),
        "faults": faults,
    }, examples


def _add_examples(examples: Examples, group: formats.Group, target: Target) -> None:
    """The fork with the smallest tile, on the largest problem cut down to a few tiles: unit sizes change a type."""
    problems = [problem for problem in group.problems if problem.type not in examples]
    forks = sorted((fork.solution for fork in group.forks), key=lambda each: each.block_m * each.block_n * each.block_k)
    blocks = (forks[0].block_m, forks[0].block_n, forks[0].block_k, forks[0].split_k) if forks else (64, 64, 64, 1)
    settings = replace(group.settings, max_workspace_bytes=None)
    for problem in sorted(problems, key=lambda problem: -min(problem.m, problem.n, problem.k)):
        if problem.type not in examples:
            case = Case(reduced(problem, *blocks), target, settings)
            examples[problem.type] = (
                group.source,
                Task(case, tuple(forks[:1]), "forks" if forks else "untuned", "compile"),
            )


def _has(outcome: Outcome, status: str) -> bool:
    return any(trial.status == status for trial in outcome.trials)


def try_examples(examples: Examples, depth: Depth, session: Session, listener: Listener) -> dict[str, Any]:
    """Take each type's solution to `depth`. Where the target cannot run the fork, a built-in solution stands in."""
    sources = [source for source, _ in examples.values()]
    tasks = [replace(task, depth=depth) for _, task in examples.values()]
    outcomes = session.all_outcomes(tasks, listener)
    again = [index for index, outcome in enumerate(outcomes) if _has(outcome, "rejected") or _has(outcome, "pruned")]
    stand_ins = [replace(tasks[index], forks=(), search="untuned") for index in again]
    for index, outcome in zip(again, session.all_outcomes(stand_ins, listener), strict=True):
        outcomes[index] = outcome
    faults = [
        f"{source}: {outcome.key}: {outcome.why_no_winner}"
        for source, outcome in zip(sources, outcomes, strict=True)
        if not _has(outcome, "ok")
    ]
    return {
        "target": tasks[0].case.target.name if tasks else None,
        "problem_types": len(tasks),
        "passed": len(tasks) - len(faults),
        "forks_replaced": len(again),
        "faults": faults,
    }


def conformance(
    corpus: Path, session: Session | None, interpret: bool, listener: Listener
) -> dict[str, dict[str, Any]]:
    """The counts of each stage, by its name. With no `session`, the files are only mapped."""
    mapped, examples = map_corpus(corpus, target_named(DEFAULT_TARGET))
    stages = {"mapped": mapped}
    if session is not None:
        machine = session.machine()
        if machine.gpus:
            # A name such as F8 means another type on another GPU, so the files are read again for it.
            stages["validated"] = try_examples(map_corpus(corpus, machine.gpus[0])[1], "validate", session, listener)
        stages["compiled"] = try_examples(examples, "compile", session, listener) | {"triton": machine.triton}
        if interpret:
            stages["interpreted"] = try_examples(examples, "interpret", session, listener)
    return stages
