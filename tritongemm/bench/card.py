"""The GPU that a benchmark runs on, and compiling for it on all cores first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
import triton

from tritongemm.core import VERSION, InputError, Problem, Solution, Target
from tritongemm.runtime.devices import target_of
from tritongemm.tune.session import Listener, Session
from tritongemm.tune.tasks import Case, Task


def present_target() -> Target:
    if not torch.cuda.is_available():
        raise InputError("the benchmark times kernels, so it needs a GPU, and torch sees none")
    return target_of(torch.cuda.current_device())


def stamp() -> dict[str, str]:
    versions = {"torch": torch.__version__, "triton": triton.__version__, "tritongemm": VERSION}
    return {"card": torch.cuda.get_device_name(), **versions}


def compile_ahead(work: Iterable[tuple[Problem, Sequence[Solution]]], target: Target, listener: Listener) -> None:
    """Fill Triton's cache. It saves waiting and changes no figure."""
    with Session() as session:
        tasks = [Task(Case(problem, target), tuple(solutions), "forks", "build") for problem, solutions in work]
        session.all_outcomes(tasks, listener)
