"""Each part of the benchmark, run whole."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tritongemm.bench import selecting
from tritongemm.bench.accuracy import errors
from tritongemm.bench.card import compile_ahead, stamp
from tritongemm.bench.classes import GROUPS
from tritongemm.bench.recorded import write_recordings
from tritongemm.bench.speed import host_times, measure, shapes_of, summary
from tritongemm.bench.tuning import beside_autotune, whole_models
from tritongemm.core import InputError, Target
from tritongemm.runtime.arguments import torch_dtype
from tritongemm.runtime.tables import selector_for
from tritongemm.tune.session import Listener


def speed(
    group: str, words: Sequence[str], target: Target, draws: int, seed: int, max_autotune: bool, listener: Listener
) -> list[dict[str, Any]]:
    def is_asked(name: str) -> bool:
        return any(word.lower() in name.lower() for word in words)

    work = [(kind, *shape) for kind in GROUPS[group] if is_asked(kind.name) for shape in shapes_of(kind, draws, seed)]
    compile_ahead(
        [(problem, [selector_for(target).choose(problem).solution]) for *_, problem in work], target, listener
    )
    rows: dict[str, list[dict[str, Any]]] = {}
    for done, (kind, drawn, problem) in enumerate(work):
        listener.progress(done, len(work))
        rows.setdefault(kind.name, []).append({"drawn": drawn, **measure(kind, problem, target, max_autotune)})
    classes = [summary(kind, rows[kind.name]) for kind in GROUPS[group] if kind.name in rows]
    return classes + ([host_times()] if group == "main" and is_asked("host time") else [])


def selection(target: Target, draws: int, seed: int, out: Path, listener: Listener) -> dict[str, Any]:
    selector = selector_for(target)
    if not selector.shipped:
        raise InputError(f"selection is scored with the shipped table, and there is none for {target.name}")
    work = [(problem, selecting.entered(problem, selector)) for problem in selecting.UNSEEN.draw(draws, seed)]
    compile_ahead(work, target, listener)
    recordings = [selecting.record(problem, solutions, target) for problem, solutions in work]
    write_recordings(out / "timings_unseen.json.gz", recordings, stamp()["card"])
    kernels = {f"{n}x{k}": selecting.kernels_for_weight(selector, n, k) for n, k in selecting.LLAMA_WEIGHTS}
    scores = selecting.scores(recordings, selector.shipped[0], target)
    return scores | {"kernels for M = 1..4096": kernels} | selecting.lookup_times(selector)


def accuracy(target: Target, seed: int) -> dict[str, Any]:
    return {"errors": errors(torch_dtype(target.fp8[0]), seed)}


def tuning(out: Path) -> dict[str, Any]:
    return beside_autotune() | {"LLM shapes": whole_models(out / "llm")}
