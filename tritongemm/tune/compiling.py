"""The jobs that need no GPU: choosing a problem's entrants, compiling a kernel, and reading the compiled code."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import triton
from triton.runtime import driver

from tritongemm.core import Problem, Solution
from tritongemm.runtime.binding import flat_launcher
from tritongemm.runtime.blank import blank_arguments, call_of
from tritongemm.runtime.call import Call
from tritongemm.runtime.devices import target_of
from tritongemm.runtime.planning import make_recipe
from tritongemm.runtime.tables import selector_for
from tritongemm.selection.candidates import searched
from tritongemm.selection.cost import estimate_us
from tritongemm.tune.data import numbers_of
from tritongemm.tune.search import KERNELS, shortlist
from tritongemm.tune.tasks import Case, Entrant, Facts, Machine, Task, Trial, digest

_KERNELS_WITHOUT_A_GPU = 1  # the model is then the only judge, and it has already spoken
_AMD_INSTRUCTION = re.compile(r"\bv_(?:mfma|wmma)_\w+")
_NVIDIA_INSTRUCTION = re.compile(r"\b(?:wgmma\.mma_async|mma\.sync|tcgen05\.mma)[\w.:]*")
_WAVE_GRID = re.compile(r"#ttg\.(?:amd_mfma|amd_wmma|nvidia_mma)<[^>]*warpsPerCTA = \[(\d+), (\d+)\]")


def survey() -> Machine:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Machine(tuple(map(target_of, range(count))), triton.__version__, str(torch.__version__))


def _call(case: Case) -> Call:
    return call_of(blank_arguments(case.problem, **numbers_of(case.problem, case.settings)))


def enter(task: Task) -> tuple[Problem, list[Entrant]]:
    """The problem as `gemm` will see it, and the solutions to try: the forks, then the built-in ones."""
    call, target = _call(task.case), task.case.target
    problem = call.problem

    @cache
    def entrant(solution: Solution) -> Entrant:
        try:
            recipe = make_recipe(call, solution, target)
        except ValueError as error:
            return Entrant(Trial(solution, "rejected", str(error)))
        names = [launch.kernel.fn.__name__ for launch in recipe.launches]
        main = next((index for index, name in enumerate(names) if name == f"{solution.kernel}_gemm"), 0)
        kernels = tuple(digest(target.name, launch.identity) for launch in recipe.launches)
        (estimate,) = estimate_us(problem, [solution], target)
        return Entrant(Trial(solution, scratch_bytes=recipe.scratch_bytes), float(estimate), kernels, main)

    def can_win(solution: Solution) -> bool:
        return task.depth != "interpret" or solution.kernel == "portable"

    built_in, untuned = [], selector_for(target).choose(problem).solution
    if task.search != "forks":
        built_in = [untuned] if can_win(untuned) else []
        candidates = list(filter(can_win, searched(problem, target, task.search == "served")))
        if task.search == "exhaustive":
            built_in += candidates
        elif task.search in ("auto", "served") or not built_in:
            estimates = dict(zip(candidates, estimate_us(problem, candidates, target), strict=True))
            kernels = KERNELS if task.depth == "measure" else _KERNELS_WITHOUT_A_GPU
            built_in += shortlist(estimates, lambda solution: entrant(solution).kernels or None, kernels)

    entrants, limit = [], task.case.settings.max_workspace_bytes
    for solution in dict.fromkeys([*task.forks, *built_in]):
        trial = replace(entrant(solution).trial, untuned=solution == untuned)
        if limit is not None and (trial.scratch_bytes or 0) > limit and solution not in built_in:
            reason = f"it needs {trial.scratch_bytes} bytes of scratch, and MaxWorkspaceSize is {limit}"
            trial = replace(trial, status="rejected", reason=reason)
        entrants.append(entrant(solution)._replace(trial=trial))
    return problem, entrants


def compile_kernel(case: Case, solution: Solution, index: int, for_launch: bool) -> Facts:
    """Fill Triton's disk cache with one of a solution's launches. The wave grid is as the kernel sees it."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, 10)  # the process that feeds the GPU comes first
    launch = make_recipe(_call(case), solution, case.target).launches[index]
    with ThreadPoolExecutor() as threads:
        # Triton builds its driver, and 3.6 each launcher, with the C compiler. These are only a head start, so their
        # results are not read: the GPU's worker builds what is missing, and reports what fails.
        loading = [threads.submit(getattr, driver, "active")] if for_launch else []
        compiled = launch.compile(case.target)
        wait(loading)
        for each in (launch, replace(launch, arguments=())) if for_launch else ():  # loading takes an empty one too
            threads.submit(flat_launcher, each, compiled)
        instruction, registers, spills = _read_amd(compiled) if case.target.is_amd else _read_nvidia(compiled)
    grid = _WAVE_GRID.search(compiled.asm["ttgir"])
    return Facts(
        instruction, tuple(map(int, grid.groups())) if grid else (), registers, spills, compiled.metadata.shared
    )


def _commonest(pattern: re.Pattern[str], code: str) -> str:
    return next((name for name, _ in Counter(pattern.findall(code)).most_common(1)), "none")


def _number(pattern: str, text: str) -> int | None:
    return int(match[1]) if (match := re.search(pattern, text)) else None


def _read_amd(compiled: Any) -> tuple[str, int | None, int | None]:
    code = compiled.asm["amdgcn"]
    registers, spills = (_number(rf"\.vgpr_{name}: +(\d+)", code) for name in ("count", "spill_count"))
    return _commonest(_AMD_INSTRUCTION, code), registers, spills


def _read_nvidia(compiled: Any) -> tuple[str, int | None, int | None]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    stack = _number(r"STACK:(\d+)", usage)
    return _commonest(_NVIDIA_INSTRUCTION, compiled.asm["ptx"]), _number(r"REG:(\d+)", usage), stack and stack // 4
