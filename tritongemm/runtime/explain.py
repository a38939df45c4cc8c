"""What a call would run, and why."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from tritongemm.core import Problem, Solution, Target, target_named
from tritongemm.runtime.arguments import Arguments, check_names
from tritongemm.runtime.blank import call_of
from tritongemm.runtime.devices import current_device, target_of
from tritongemm.runtime.execution import check_backend, target_for
from tritongemm.runtime.grouped import by_group
from tritongemm.runtime.packed import as_operand
from tritongemm.runtime.planning import make_recipe
from tritongemm.runtime.tables import selector_for
from tritongemm.runtime.vendor import vendor_call


@dataclass(frozen=True)
class Explanation:
    problem: Problem
    target: str
    solution: Solution  # the Triton solution, even where torch's call would run
    backend: str  # "triton" or "torch"
    source: str  # "exact" for a table's row, "neighbours" for the rows near it, or "model"
    reason: str
    time_us: float
    timing: str  # "measured" or "estimated"
    kernels: tuple[str, ...]  # in launch order
    scratch_bytes: int  # taken from torch's allocator for the length of the call

    def __str__(self) -> str:
        problem, runs = self.problem, self.solution if self.backend == "triton" else "torch's own call"
        return (
            f"{problem.m}x{problem.n}x{problem.k}, batch {problem.batch}, {problem.type.key} on {self.target}\n"
            f"runs     {runs}\n"
            f"because  {self.reason}\n"
            f"time     {self.time_us:.1f} us ({self.timing})\n"
            f"kernels  {', '.join(self.kernels)}\n"
            f"scratch  {self.scratch_bytes:,} bytes"
        )


def explain(
    a: Any, b: Any, c: Any = None, *, target: str | Target | None = None, backend: str = "auto", **options: Any
) -> Explanation:
    """Take `gemm`'s arguments, on any device or as meta tensors, and run nothing.

    `target` is a name such as "gfx942" or "sm_90". The default is the tensors' GPU, else the current one, else gfx942.
    """
    check_names("explain", options)
    arguments = Arguments(as_operand(a), as_operand(b), c, **options)
    call = call_of(by_group(arguments))
    check_backend(backend)
    if target is None:
        elsewhere = arguments.a.device.type != "cuda" and torch.cuda.is_available()
        target = target_of(current_device()) if elsewhere else target_for(arguments)
    target = target if isinstance(target, Target) else target_named(str(target))
    choice = selector_for(target).choose(call.problem)
    recipe = make_recipe(call, choice.solution, target)
    return Explanation(
        call.problem,
        target.name,
        choice.solution,
        "torch" if choice.use_vendor and backend == "auto" and vendor_call(arguments) else "triton",
        choice.source,
        choice.reason,
        choice.time_us,
        choice.timing,
        tuple(launch.kernel.fn.__name__ for launch in recipe.launches),
        recipe.scratch_bytes,
    )
