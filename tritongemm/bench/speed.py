"""`gemm(..., backend="triton")` with no tuning run, beside the fastest way to the same result in torch."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import geometric_mean, median
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tritongemm
from tritongemm.bench.classes import Class
from tritongemm.core import DType, Problem, Target
from tritongemm.core.arithmetic import roofline_us
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.blank import call_of
from tritongemm.runtime.checks import tensors_of
from tritongemm.runtime.copies import with_changes
from tritongemm.runtime.planning import make_recipe
from tritongemm.runtime.tables import selector_for
from tritongemm.tune import timing
from tritongemm.tune.data import Data
from tritongemm.tune.rivals import rivals, torch_tf32
from tritongemm.tune.validate import Expected

MOST_SETS, GRAPH_US, ROUNDS = 64, 600, 7
COMPILED = "max-autotune"


def ours(x: Arguments) -> torch.Tensor:
    """The public call."""
    options: dict[str, Any] = {"bias": x.bias, "activation": x.activation, "scale_a": x.scale_a, "scale_b": x.scale_b}
    if x.offsets is not None:
        return tritongemm.grouped_gemm(x.a, x.b, offsets=x.offsets, backend="triton", **options)
    return tritongemm.gemm(x.a, x.b, precision=x.precision, backend="triton", **options)


def inputs_for(problem: Problem, target: Target, estimate_us: float) -> list[Arguments]:
    """One graph's calls. A short one goes round its sets of tensors again, so that starting the graph counts little."""
    copies = timing.copies_needed(problem, target, MOST_SETS)
    sets = [Data(problem, torch.device("cuda"), seed=seed).arguments._replace(out=None) for seed in range(copies)]
    return [sets[call % copies] for call in range(max(copies, min(MOST_SETS, int(GRAPH_US / estimate_us))))]


@contextmanager
def _older_tf32(allowed: bool) -> Iterator[None]:
    """Inductor reads the older of torch's two switches, and raises if the newer one was used."""
    with torch_tf32(False):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        try:
            yield
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False


def _compiled(way: Callable[[Arguments], Any], first: Arguments, tf32: bool) -> Callable[[Arguments], Any]:
    """The compiler gets torch's operations alone, without the Python that chose them."""
    names = list(tensors_of(first))
    graph = make_fx(lambda *tensors: way(with_changes(first, dict(zip(names, tensors, strict=True)))))
    torch.compiler.reset()
    compiled = torch.compile(graph(*tensors_of(first).values()), mode="max-autotune-no-cudagraphs", dynamic=False)
    call = _older_tf32(tf32)(lambda x: compiled(*tensors_of(x).values()))
    call(first)
    return call


def measure(kind: Class, problem: Problem, target: Target, max_autotune: bool) -> dict[str, Any]:
    choice = selector_for(target).choose(problem)
    inputs = inputs_for(problem, target, choice.time_us)
    verdict = Expected(inputs[0], normal=True).judge(ours(inputs[0]))
    theirs = inputs_for(replace(problem, type=kind.rival), target, choice.time_us) if kind.rival else inputs
    ways = rivals(theirs[0])
    if max_autotune and ways:
        first = next(iter(ways.values()))
        ways[COMPILED] = _compiled(getattr(first, "__wrapped__", first), theirs[0], problem.type.round_a is DType.TF32)
    replays = {name: timing.Replay(way, theirs) for name, way in ways.items()}
    replay = timing.Replay(ours, inputs)
    timing.measure([replay, *replays.values()], ROUNDS)
    times, time_us = {name: round(each.time_us, 3) for name, each in replays.items()}, replay.time_us
    eager = [each for name, each in times.items() if name != COMPILED]
    return {
        "type": problem.type.key,
        "size": [problem.m, problem.n, problem.k, problem.batch],
        "solution": str(choice.solution),
        "source": choice.source,
        "scratch_bytes": make_recipe(call_of(inputs[0]), choice.solution, target).scratch_bytes,
        "time_us": round(time_us, 3),
        "tflops": round(problem.flops / time_us / 1e6, 1),
        "tbps": round(problem.bytes / time_us / 1e6, 2),
        "roofline": round(roofline_us(problem, target) / time_us, 3),
        "rivals_us": times,
        "ratio": round(min(eager) / time_us, 3) if eager else None,
        "fault": verdict.fault,
    }


def shapes_of(kind: Class, draws: int, seed: int) -> Iterator[tuple[bool, Problem]]:
    """Each problem, and whether it was drawn."""
    yield from ((False, problem) for problem in kind.real_problems())
    yield from ((True, problem) for problem in kind.draw(draws, seed))


def summary(kind: Class, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The class's figure is the geometric mean over its drawn shapes."""
    drawn, real = ([row["ratio"] for row in rows if row["drawn"] is which and row["ratio"]] for which in (True, False))
    return {
        "class": kind.name,
        "floor": kind.floor,
        "ratio": round(geometric_mean(drawn), 3) if drawn else None,
        "real_ratio": round(geometric_mean(real), 3) if real else None,
        "least": min(drawn + real, default=None),
        "most": max(drawn + real, default=None),
        "shapes": list(rows),
    }


def host_times(calls: int = 2000) -> dict[str, Any]:
    """Wall clock for tiny eager calls, which the host bounds."""
    a, bias = torch.randn(128, 128, device="cuda", dtype=torch.bfloat16), torch.randn(128, device="cuda").bfloat16()
    gemm, linear = tritongemm.gemm, tritongemm.linear
    ways: dict[str, Callable[[], Any]] = {
        "gemm": lambda: gemm(a, a, backend="triton"),
        "torch.matmul": lambda: torch.matmul(a, a),
        "gemm with bias": lambda: gemm(a, a, bias=bias, backend="triton"),
        "torch.addmm": lambda: torch.addmm(bias, a, a),
        "linear": lambda: linear(a, a, bias),
        "F.linear": lambda: torch.nn.functional.linear(a, a, bias),
    }
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + ROUNDS):
        for name, way in ways.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                way()
            torch.cuda.synchronize()
            samples[name].append((time.perf_counter() - start) / calls * 1e6)
    times = {name: round(median(each[1:]), 2) for name, each in samples.items()}
    return {
        "class": "host time",
        "floor": 1.5,
        "ratio": round(times["torch.matmul"] / times["gemm"], 3),
        "times_us": times,
    }
