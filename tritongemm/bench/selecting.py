"""How close selection and the search come to the exhaustive best. Recording needs the GPU; scoring does not."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from statistics import geometric_mean, median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

from tritongemm.bench import classes
from tritongemm.bench.recorded import Recording
from tritongemm.bench.speed import inputs_for
from tritongemm.core import DType, Problem, Solution, Target
from tritongemm.runtime.blank import blank_arguments, call_of
from tritongemm.runtime.planning import make_recipe
from tritongemm.selection.candidates import searched, served
from tritongemm.selection.cost import estimate_us
from tritongemm.selection.lookup import Selector
from tritongemm.selection.table import Row, Size, Stamp, Table
from tritongemm.tune import timing
from tritongemm.tune.search import shortlist
from tritongemm.tune.validate import forced

_SIDES = (classes.spread(1, 8192, 1), classes.spread(512, 16384), classes.spread(512, 16384))
UNSEEN = classes.Class(
    "unseen", None, [classes.LINEAR, *classes.FP8, classes.LINEAR, *classes.kinds(DType.BF16, "NN")], _SIDES
)
LLAMA_WEIGHTS = ((4096, 4096), (6144, 4096), (28672, 4096), (4096, 14336))


def entered(problem: Problem, selector: Selector) -> list[Solution]:
    return list(dict.fromkeys([*searched(problem, selector.target), selector.choose(problem).solution]))


def record(problem: Problem, solutions: Sequence[Solution], target: Target) -> Recording:
    """Time them all; then those near the best again, so that noise does not flatter the best."""
    inputs = inputs_for(problem, target, min(estimate_us(problem, solutions, target)))[:16]
    replays = {}
    for solution in solutions:
        forced(solution)(inputs[0])
        replays[solution] = timing.Replay(forced(solution), inputs)
    timing.measure(list(replays.values()), 1)
    best = min(replay.time_us for replay in replays.values())
    timing.measure([replay for replay in replays.values() if replay.time_us < 1.2 * best], 4)
    return Recording(problem, {solution: replay.time_us for solution, replay in replays.items()})


def grid_based(grid: dict[Size, Row], problem: Problem) -> Solution:
    """Tensile's rule, in whose axes m is torch's n: the next M up, then the next N up, then the closest K."""
    sizes = list(grid)
    for axis, asked in ((1, problem.n), (0, problem.m)):
        side = min((size[axis] for size in sizes if size[axis] >= asked), default=max(size[axis] for size in sizes))
        sizes = [size for size in sizes if size[axis] == side]
    return grid[min(sizes, key=lambda size: abs(size[2] - problem.k) / (size[2] + 8 * problem.k))].solution


def _spread(shares: Sequence[float]) -> dict[str, float]:
    return {
        "mean": round(geometric_mean(shares), 4),
        "5th percentile": round(quantiles(shares, n=20, method="inclusive")[0], 4),
    }


def _share(recording: Recording, solution: Solution) -> float:
    """A solution that was not worth timing counts as the same kernel without its split, or else as the slowest."""
    times = recording.times
    return recording.best / times.get(solution, times.get(replace(solution, split_k=1), max(times.values())))


def _searched_share(recording: Recording, selector: Selector) -> float:
    problem, times = recording
    estimates = dict(zip(times, estimate_us(problem, list(times), selector.target), strict=True))
    entrants = [selector.choose(problem).solution, *shortlist(estimates, partial(replace, split_k=1))]
    return recording.best / min(times.get(solution, inf) for solution in entrants)


def scores(recordings: Sequence[Recording], table: Table, target: Target) -> dict[str, Any]:
    """Each way of choosing, as its choice's share of the speed of the exhaustive best."""
    with_table, alone = Selector(target, shipped=[table]), Selector(target)
    return {
        "shapes": len(recordings),
        "search": _spread([_searched_share(each, with_table) for each in recordings]),
        "lookup": _spread([_share(each, with_table.choose(each.problem).solution) for each in recordings]),
        "model alone": _spread([_share(each, alone.choose(each.problem).solution) for each in recordings]),
        "GridBased": _spread(
            [_share(each, grid_based(table.grids[each.problem.type.key], each.problem)) for each in recordings]
        ),
    }


def kernels_for_weight(selector: Selector, n: int, k: int, most_tokens: int = 4096) -> int:
    """The kernels that compile while one bf16 weight serves every token count."""
    first_use: dict[Solution, Problem] = {}
    for m in range(1, most_tokens + 1):
        problem = Problem(classes.LINEAR, m, n, k)
        first_use.setdefault(selector.choose(problem).solution, problem)
    recipes = (
        make_recipe(call_of(blank_arguments(problem)), solution, selector.target)
        for solution, problem in first_use.items()
    )
    return len({launch.identity for recipe in recipes for launch in recipe.launches})


def lookup_times(selector: Selector) -> dict[str, float]:
    """Host time: choosing for a new shape, and reading a table of 10,000 rows up to its first choice."""
    target, samples = selector.target, []
    for problem in UNSEEN.draw(2000, 0):
        start = time.perf_counter()
        selector.choose(problem)
        samples.append(time.perf_counter() - start)
    solutions, table = served(classes.LINEAR, target), Table(Stamp(target.name, target.cus, ""))
    for row in range(10_000):
        size = (1 + row % 100 * 41, 512 * (1 + row // 100 % 10), 512 * (1 + row // 1000), 1)
        table.add(classes.LINEAR.key, size, Row(solutions[row % len(solutions)], 1.0, "estimated"))
    with TemporaryDirectory() as folder:
        table.write(Path(folder, "table.json"))
        start = time.perf_counter()
        Selector(target, [Table.read(folder)]).choose(Problem(classes.LINEAR, 1000, 3000, 3000))
        first_use = time.perf_counter() - start
    return {"new shape, us": round(median(samples) * 1e6, 1), "10,000 rows, ms": round(first_use * 1e3, 1)}
