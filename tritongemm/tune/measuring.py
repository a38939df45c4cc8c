"""The GPU's job: validate a problem's entrants, race them beside torch, and check the winner in full."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf
from statistics import median
from typing import Any

import torch

from tritongemm.core import Solution
from tritongemm.core.tiling import cdiv
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.tables import plans
from tritongemm.runtime.vendor import vendor_call
from tritongemm.tune import timing
from tritongemm.tune.checking import Checker
from tritongemm.tune.data import Data
from tritongemm.tune.reduced import reduced
from tritongemm.tune.rivals import rivals
from tritongemm.tune.search import race, standings
from tritongemm.tune.server import mark
from tritongemm.tune.tasks import TORCH, Case, Entrant, Task, Trial, Vendor
from tritongemm.tune.validate import ALL

SAMPLE = 1 << 20  # the elements of a candidate that are checked, unless the file says how many
VENDOR_LEAD = 1.03
MOST_CALLS = 16  # in one graph
_GRAPH_US = 400  # beside a graph this long, the cost of starting it is small
_HEAT_ROUNDS, _FINAL_ROUNDS = (1, 3), (3, 15)  # the least and the most
_STAGE_US = 60_000  # the rounds of a stage stop growing at this much GPU time
_MOST_ASKED_ROUNDS = 1000


class Stopwatch:
    """Times named functions on one problem, each as a graph over rotating sets of normal data."""

    def __init__(self, checker: Checker, estimate_us: float) -> None:
        problem, target, self.settings = checker.case.problem, checker.case.target, checker.case.settings
        copies = timing.copies_needed(problem, target, MOST_CALLS, self.settings.rotating_bytes)
        sets = [checker.validators[0].data.arguments]
        sets += [Data(problem, checker.device, self.settings, seed=seed).arguments for seed in range(1, copies)]
        calls = max(copies, min(MOST_CALLS, int(_GRAPH_US / estimate_us)))
        self.inputs, self.graph_us = [sets[call % copies] for call in range(calls)], calls * estimate_us
        self.replays: dict[str, timing.Replay] = {}
        self.times: dict[str, float] = {}

    def enter(self, name: str, function: Callable[[Arguments], Any]) -> None:
        self.replays[name] = replay = timing.Replay(function, self.inputs)
        for _ in range(min(cdiv(self.settings.warmups or 0, len(self.inputs)), _MOST_ASKED_ROUNDS)):
            replay.graph.replay()

    def time(self, names: Sequence[str], final: bool) -> None:
        least, most = _FINAL_ROUNDS if final else _HEAT_ROUNDS
        rounds = max(least, min(most, int(_STAGE_US / self.graph_us / max(len(names), 1))))
        if final:
            asked = cdiv((self.settings.syncs or 1) * (self.settings.enqueues or 1), len(self.inputs))
            rounds = max(rounds, min(asked, _MOST_ASKED_ROUNDS))
        replays = [self.replays[name] for name in names]
        for done in range(0, rounds, 4):
            mark(None)
            timing.measure(replays, min(4, rounds - done))
        self.times |= {name: median(self.replays[name].samples[-rounds:]) for name in names}


def measure(
    device: int, task: Task, entrants: Sequence[Entrant], favoured: Collection[Solution], with_torch: bool
) -> tuple[list[Trial], Solution | None, Vendor]:
    """Each entrant's trial, the winner, and torch's best."""
    result = _contest(Checker(task.case, device), task, entrants, favoured, with_torch)
    plans.clear()
    gc.collect()
    # Freed blocks seldom fit the next problem's sizes, but giving them back takes long, so let some gather.
    if torch.cuda.memory_reserved(device) > torch.cuda.get_device_properties(device).total_memory // 4:
        torch.cuda.empty_cache()
    return result


def warm_up(device: int, case: Case) -> None:
    """While the first kernels compile, make the GPU's context and load the libraries and torch's kernels."""
    small = replace(case, problem=reduced(case.problem, 128, 128, 128))
    with ThreadPoolExecutor() as threads:
        threads.submit(torch.testing.assert_close, 0, 0)  # its first call imports for half a second
        checker = Checker(small, device)
    checker.judge(lambda _: None)
    stopwatch = Stopwatch(checker, _GRAPH_US)
    stopwatch.time(_enter_torch(stopwatch), False)


def _contest(
    checker: Checker, task: Task, entrants: Sequence[Entrant], favoured: Collection[Solution], with_torch: bool
) -> tuple[list[Trial], Solution | None, Vendor]:
    settings, problem = task.case.settings, task.case.problem
    elements = SAMPLE if settings.elements_to_validate is None else settings.elements_to_validate
    trials = {each.trial.solution: checker.check(each.trial, elements) for each in entrants}
    valid = [solution for solution, trial in trials.items() if trial.status == "ok"]
    if not valid:
        return list(trials.values()), None, Vendor()

    mark(None)
    stopwatch = Stopwatch(checker, max(1.0, min(each.estimate_us for each in entrants)))
    for solution in valid:
        mark(str(solution))
        stopwatch.enter(str(solution), checker.launcher(solution))
    ways = _enter_torch(stopwatch) if with_torch else []

    def time(solutions: Sequence[Solution], final: bool) -> list[float]:
        stopwatch.time([*map(str, solutions), *(ways if final else [])], final)
        return [stopwatch.times[str(solution)] for solution in solutions]

    margin = inf if task.search == "exhaustive" else settings.skip_slow_ratio and 1 / settings.skip_slow_ratio
    classes = set(task.forks), {solution for solution in valid if trials[solution].untuned}
    final, dropped = race(valid, time, classes, margin)
    for solution, time_us in (final | dropped).items():
        verdict = {"status": "pruned", "reason": "others were faster in a short timing"} if solution in dropped else {}
        trials[solution] = replace(trials[solution], time_us=time_us, **verdict)  # type: ignore[arg-type]

    for solution in [*standings(final, favoured), *standings(dropped)]:
        if solution in dropped or (elements != ALL and elements < 2 * problem.m * problem.n * problem.batch):
            trials[solution] = checker.check(trials[solution])
        if trials[solution].status == "ok":
            times = {name: stopwatch.times[name] for name in ways}
            return list(trials.values()), solution, _vendor(checker, times, stopwatch.times[str(solution)])
    return list(trials.values()), None, Vendor()


def _enter_torch(stopwatch: Stopwatch) -> list[str]:
    mark(TORCH)
    ways = rivals(stopwatch.inputs[0])
    for name, way in ways.items():
        stopwatch.enter(name, way)
    return list(ways)


def _vendor(checker: Checker, times: dict[str, float], winner_us: float) -> Vendor:
    if not times:
        return Vendor()
    name = min(times, key=times.__getitem__)
    if checker.case.problem.members or times[name] * VENDOR_LEAD >= winner_us:
        return Vendor(name, times[name])

    def as_served(arguments: Arguments) -> Arguments:
        return arguments._replace(out=None, c=arguments.c if arguments.beta else None)

    mark(TORCH)
    call = vendor_call(as_served(checker.validators[0].data.arguments))
    right = call is not None and not checker.judge(lambda each: each.out.copy_(call(as_served(each)))).fault
    return Vendor(name, times[name], right)
