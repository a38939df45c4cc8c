"""A whole run: read the input, tune what the journal lacks, and write the folder."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritongemm import formats
from tritongemm.core import TARGETS, InputError, Target, target_named
from tritongemm.core.arithmetic import roofline_us
from tritongemm.core.files import write_atomically
from tritongemm.selection.table import Stamp
from tritongemm.tune import journal
from tritongemm.tune.folder import LOG, Folder
from tritongemm.tune.rows import Item, Rows, rows_of, unfinished_rows
from tritongemm.tune.session import Listener, Session
from tritongemm.tune.tasks import SEARCHES, Case, Depth, Machine, Outcome, Task
from tritongemm.tune.tuner import TIME_LIMIT

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_TARGET = "gfx942"
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_LAUNCH_US = 2.0
_WRITING_SECONDS = 1.5  # kept back from a budget, with a little more for each problem
_MOST_PER_SECOND = 200  # problems of a budget: far more than can be tuned, and few enough to list within it

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    paths: Sequence[PathLike] = ()
    shapes: Sequence[str] = ()
    dtype: str | None = None
    layout: str | None = None
    out: PathLike | None = None
    target: str | None = None
    search: str = "auto"
    global_parameters: Sequence[str] = ()
    budget: float | None = None
    cluster: str | None = None
    time_limit: float = TIME_LIMIT
    jobs: int | None = None
    retune: bool = False

    def __post_init__(self) -> None:
        if not (self.paths or self.shapes):
            raise InputError("there is nothing to tune: give a file, a folder or --shape")
        if self.search not in SEARCHES:
            raise InputError(f"--search is one of {', '.join(SEARCHES)}, not {self.search!r}")
        for name, value in (("--budget", self.budget), ("--time-limit", self.time_limit), ("--jobs", self.jobs)):
            if value is not None and not 0 < value <= 1e6:
                raise InputError(f"{name} must be above 0 and at most a million, not {value}")
        if self.target:
            target_named(self.target)


@dataclass(frozen=True)
class Summary:
    target: Target
    folder: Path | None  # None if there was nothing to tune
    results: list[tuple[Item, Outcome | None]]  # None for a problem that the run did not reach
    rows: Rows
    errors: tuple[InputError, ...]
    interrupted: bool = False

    @property
    def exit_status(self) -> int:
        won = self.results and all(outcome and outcome.winner for _, outcome in self.results)
        right = all(row["status"] != "wrong" for row in self.rows)
        return 130 if self.interrupted else 2 if self.errors else 0 if won and right else 1


def choose_target(options: Options, gpus: Sequence[Target], listener: Listener) -> Target:
    """The target that was asked for, else the GPU, else the files' architecture."""
    if options.target:
        asked = target_named(options.target)
        return next((gpu for gpu in gpus if gpu.name == asked.name), asked)
    names = formats.architectures(map(Path, options.paths))
    if gpus:
        if others := [name for name in names if name != gpus[0].name]:
            listener.say("note", f"the files name {', '.join(others)}, and the GPU is {gpus[0].name}: that is tuned")
        return gpus[0]
    name = next((name for name in names if name in TARGETS), DEFAULT_TARGET)
    why = "the files name it" if name in names else f"{', '.join(names)} is no target" if names else "it is the default"
    listener.say("note", f"no GPU was found, so the target is {name}: {why}. --target picks another")
    return target_named(name)


def read(options: Options, target: Target, listener: Listener) -> formats.Workload:
    paths = map(Path, options.paths)
    workload = formats.read(paths, target, options.global_parameters, options.dtype, options.layout, options.shapes)
    notes = [*workload.notices, *(f"{file}: {count} lines hold no GEMM" for file, count in workload.passed_over)]
    skipped = [f"{group.source}: skipped: {group.skipped}" for group in workload.groups if group.skipped]
    for level, texts in (("note", notes), ("warning", [*workload.warnings, *skipped]), ("error", workload.errors)):
        for text in texts:
            listener.say(level, str(text))
    return workload


def dry_run(options: Options, listener: Listener) -> formats.Workload:
    gpus: Sequence[Target] = ()
    if not options.target and (options.cluster or any(map(os.path.exists, _GPU_DEVICES))):
        with Session(options.cluster) as session:
            gpus = session.machine().gpus
    return read(options, choose_target(options, gpus, listener), listener)


def _task(item: Item, target: Target, search: str, depth: Depth) -> Task:
    group = item.group
    search = "auto" if search == "forks" and not group.forks else search
    return Task(Case(item.problem, target, group.settings), group.solutions_for(item.problem), search, depth)


def _weight(item: Item, target: Target) -> float:
    """Calls times the least time that one can take."""
    return item.calls * (_LAUNCH_US + roofline_us(item.problem, target))


def run(options: Options, listener: Listener) -> Summary:
    deadline = options.budget and time.monotonic() + options.budget
    with Session(options.cluster, options.time_limit, options.jobs, deadline) as session:
        from tritongemm.report import write_report  # pandas loads while the workers start

        machine = session.machine()
        target = choose_target(options, machine.gpus, listener)
        workload = read(options, target, listener)
        items = [
            Item(group, *pair) for group in workload.groups for pair in zip(group.problems, group.calls, strict=True)
        ]
        if not items:
            return Summary(target, None, [], [], workload.errors)
        stamp, measuring = Stamp(target.name, target.cus, machine.triton), target in machine.gpus
        folder = Folder(Path(options.out or f"results/{target.name}"), stamp, measuring, options.retune)
        keys, tasks, done = _take_on(items, target, machine, options, folder)
        if deadline and options.budget:
            session.deadline = deadline - min(options.budget / 4, _WRITING_SECONDS + len(keys) / 500)
        if not measuring:
            note = f"no {target.name} is present: kernels are compiled for it and every time is an estimate"
            listener.say("note", note)
        elif set(machine.gpus) != {target}:
            listener.say("note", f"only the GPUs that are {target.name} with {target.cus} CUs are used")
        interrupted = _tune(tasks, done, session, folder, listener)

    results = [(item, done.get(keys.get(index, ""))) for index, item in enumerate(items)]
    finished = [row for item, outcome in results if outcome for row in rows_of(item, target, outcome)]
    reason = "the run was interrupted" if interrupted else "the budget ran out"
    left = (items[index] for index, key in sorted(keys.items()) if key not in done)
    unfinished = [row for item in left for row in unfinished_rows(item, target, reason)]
    if kept := folder.write(done.values(), finished, unfinished):
        listener.say("note", f"for {kept} problems the table keeps another file's faster winner; --retune replaces it")
    with folder.lock:
        write_report(folder.path)
    if session.log:
        write_atomically(folder.path / LOG, session.log)
    return Summary(target, folder.path, results, finished + unfinished, workload.errors, interrupted)


def _take_on(
    items: list[Item], target: Target, machine: Machine, options: Options, folder: Folder
) -> tuple[dict[int, str], dict[str, Task], dict[str, Outcome]]:
    """The journal's key for each item that the run takes on, and by key the tasks to do and the outcomes known.

    The work that takes a program most time goes first.
    """
    depth: Depth = "measure" if folder.measuring else "interpret"
    known, most = {} if options.retune else journal.index(folder.path), _MOST_PER_SECOND * (options.budget or inf)
    keys, tasks, done = {}, {}, {}
    for index in sorted(range(len(items)), key=lambda index: -_weight(items[index], target)):
        task = _task(items[index], target, options.search, depth)
        keys[index] = key = journal.key_of(task, machine)
        if key in known and (outcome := journal.read(folder.path, known, key)):
            done[key] = outcome
        else:
            tasks[key] = task
        if len(tasks) > most:
            break
    return keys, tasks, done


def _tune(
    tasks: dict[str, Task], done: dict[str, Outcome], session: Session, folder: Folder, listener: Listener
) -> bool:
    """Add the tasks' outcomes to `done`. Returns whether Ctrl-C ended the run."""
    if done:
        listener.say("note", f"{len(done)} problems are already tuned in {folder.path}; --retune tunes them again")
    keys, total = list(tasks), len(done) + len(tasks)
    try:
        listener.progress(len(done), total)
        for index, outcome in session.outcomes(list(tasks.values()), folder.solutions):
            done[keys[index]] = outcome
            folder.record(keys[index], outcome)
            listener.progress(len(done), total)
    except KeyboardInterrupt:
        return True
    return False


class _Warner(Listener):
    def say(self, level: str, text: str) -> None:
        if level == "warning":
            warnings.warn(text, stacklevel=5)


def tune(*paths: PathLike, shapes: Sequence[str | Sequence[int]] = (), **options: Any) -> pd.DataFrame:
    """Tune files, folders and `shapes`, each "MxNxK" or (m, n, k), and return their rows of results.csv.

    `options` are the command's: dtype, layout, out, target, search, global_parameters, budget, cluster, time_limit,
    jobs and retune. Bad input raises InputError if nothing else could be tuned, and warns otherwise.
    """
    from tritongemm.report import load_results

    words = [shape if isinstance(shape, str) else "x".join(map(str, shape)) for shape in shapes]
    summary = run(Options(paths, words, **options), _Warner())
    if summary.interrupted:
        raise KeyboardInterrupt
    if summary.folder is None:
        raise InputError("\n".join(map(str, summary.errors)) or "every problem was skipped")
    for error in summary.errors:
        warnings.warn(str(error), stacklevel=2)
    frame = load_results(summary.folder)
    # Another file's rows stand in only where this run's were not kept, as an estimate is not beside a measurement.
    frame = frame[frame.problem.isin({row["problem"] for row in summary.rows})]
    own = frame.source.isin({row["source"] for row in summary.rows})
    return frame[own | ~frame.problem.isin(frame.problem[own])].reset_index(drop=True)
