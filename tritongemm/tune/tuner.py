"""One machine's tuner. Each problem has a thread that takes it through its steps, and the steps run in workers.

Many problems are under way at once, so the kernels of later ones compile while the GPU times the earlier.
"""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Collection, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tritongemm.core import Solution, Target
from tritongemm.selection.table import size_of
from tritongemm.tune.reduced import for_interpreter
from tritongemm.tune.tasks import INTERPRETER, TORCH, Case, Entrant, Machine, Outcome, Task, Trial
from tritongemm.tune.workers import Forker, JobFailed, Lane, Worker, usable_cores

TIME_LIMIT = 180.0
SURVEY, ENTER, COMPILE = (f"tritongemm.tune.compiling:{name}" for name in ("survey", "enter", "compile_kernel"))
WARM_UP, MEASURE = (f"tritongemm.tune.measuring:{name}" for name in ("warm_up", "measure"))
CHECK = "tritongemm.tune.checking:check"
_LEAST_GPU_SECONDS = 10.0  # a new process takes seconds to reach its GPU
_LOOK_AHEAD = 4  # problems under way, for each core
_VARIABLES = {
    "TRITON_INTERPRET": "0",
    "TRITONGEMM_TABLE": "",  # the solution to beat is that of an untuned gemm
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # a worker that only compiles then need not start the GPU's driver
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class _SharedJobs:
    """CPU jobs, in the order asked. Those with the same key run once."""

    def __init__(self, forker: Forker, time_limit: float, count: int) -> None:
        self._lane, self.threads = Lane(Worker(forker, time_limit) for _ in range(count)), ThreadPoolExecutor(count)
        self._futures: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def submit(self, key: Hashable, job: str, *arguments: Any) -> Future[Any]:
        with self._lock:
            if key not in self._futures:
                self._futures[key] = self.threads.submit(self._lane.call, job, *arguments)
            return self._futures[key]


class Tuner:
    def __init__(self, time_limit: float = TIME_LIMIT, jobs: int | None = None) -> None:
        cores, self._gpu_time_limit = jobs or usable_cores(), max(time_limit, _LEAST_GPU_SECONDS)
        self._log = tempfile.TemporaryFile("a+b", buffering=0)
        self._native = Forker(self._log, _VARIABLES)
        self._interpreting = Forker(self._log, _VARIABLES | {"TRITON_INTERPRET": "1"})
        self._planners = Lane(Worker(self._native, max(time_limit, TIME_LIMIT)) for _ in range(min(2, cores)))
        self._compiles = _SharedJobs(self._native, time_limit, cores)
        self._interpretations = _SharedJobs(self._interpreting, time_limit, cores)
        self._threads, self._warming = ThreadPoolExecutor(_LOOK_AHEAD * cores), ThreadPoolExecutor(cores)
        # Listing the GPUs starts their driver, which is slow, so that worker goes on to serve the first of them.
        self._spare = [Worker(self._native, self._gpu_time_limit)]
        self._machine = self._threads.submit(self._spare[0].call, SURVEY)
        self._gpus: dict[Target, Lane] = {}
        self._winners: set[Solution] = set()
        self._lock = threading.Lock()

    def survey(self) -> Future[Machine]:
        return self._machine

    def submit(self, task: Task, favoured: Collection[Solution] = ()) -> Future[Outcome]:
        """`favoured` are the solutions that the table already holds."""
        return self._threads.submit(self._tune, task, favoured)

    def close(self) -> str:
        """Stop at once. Returns what the workers printed."""
        for threads in (self._threads, self._compiles.threads, self._interpretations.threads, self._warming):
            threads.shutdown(wait=False, cancel_futures=True)
        self._native.stop()
        self._interpreting.stop()
        with self._log:
            self._log.seek(0)
            return self._log.read().decode(errors="replace")

    def _tune(self, task: Task, favoured: Collection[Solution]) -> Outcome:
        problem = task.case.problem
        try:
            gpus = self._gpus_for(task.case) if task.depth in ("validate", "measure") else None
            if task.depth == "interpret":
                self._interpreting.start()
            problem, entrants = self._planners.call(ENTER, task)
        except JobFailed as failure:
            return Outcome(problem.type.key, size_of(problem), failure=str(failure))
        entrants = self._compiled(task.case, entrants, for_launch=gpus is not None or task.depth == "build")
        outcome = Outcome(problem.type.key, size_of(problem), tuple(entrant.trial for entrant in entrants))
        ready = [entrant for entrant in entrants if entrant.trial.status == "ok"]
        if task.depth in ("compile", "build") or not ready:
            return outcome
        if gpus is None:
            return self._interpreted(task.case, ready, outcome)
        if task.depth == "validate":
            return _with(outcome, [_validated(gpus, task.case, entrant.trial) for entrant in ready])
        return self._measured(gpus, task, ready, favoured, outcome)

    def _gpus_for(self, case: Case) -> Lane:
        devices = [index for index, gpu in enumerate(self._machine.result().gpus) if gpu == case.target]
        if not devices:
            raise JobFailed(f"this machine has no {case.target.name} with {case.target.cus} CUs")
        with self._lock:
            if case.target not in self._gpus:
                workers = [
                    self._spare.pop() if self._spare else Worker(self._native, self._gpu_time_limit) for _ in devices
                ]
                for worker, device in zip(workers, devices, strict=True):
                    worker.device = device
                self._gpus[case.target] = lane = Lane(workers)
                for _ in devices:
                    self._warming.submit(_warm_up, lane, case)
            return self._gpus[case.target]

    def _compiled(self, case: Case, entrants: list[Entrant], for_launch: bool) -> list[Entrant]:
        def submit(entrant: Entrant, index: int) -> Future[Any]:
            return self._compiles.submit(
                entrant.kernels[index], COMPILE, case, entrant.trial.solution, index, for_launch
            )

        legal = [entrant for entrant in entrants if entrant.trial.status == "ok"]
        for entrant in legal:
            submit(entrant, entrant.main)  # the slowest compiles start first
        waiting = {entrant: [submit(entrant, index) for index in range(len(entrant.kernels))] for entrant in legal}
        return [
            entrant._replace(trial=_after_compiling(entrant, waiting[entrant], case.target))
            if entrant in waiting
            else entrant
            for entrant in entrants
        ]

    def _interpreted(self, case: Case, entrants: list[Entrant], outcome: Outcome) -> Outcome:
        def submit(solution: Solution) -> Future[Trial]:
            small = replace(case, problem=for_interpreter(case.problem, solution))
            return self._interpretations.submit((small, solution), CHECK, INTERPRETER, small, solution)

        waiting = {each: submit(each.trial.solution) for each in entrants if each.trial.solution.kernel == "portable"}
        trials = []
        for entrant in entrants:
            trial = replace(entrant.trial, status="pruned", reason="this kernel can be validated only on a GPU")
            try:
                trial = _checked(trial, waiting[entrant].result()) if entrant in waiting else trial
            except JobFailed as failure:
                trial = replace(trial, status="failed", reason=str(failure))
            if trial.status == "ok" and trial.checked_at != size_of(case.problem):
                trial = replace(trial, reason="interpreted at a smaller size with the same edges")
            trials.append(replace(trial, time_us=entrant.estimate_us) if trial.status == "ok" else trial)
        return _ranked_by_model(_with(replace(outcome, timing="estimated"), trials))

    def _measured(
        self, gpus: Lane, task: Task, entrants: list[Entrant], favoured: Collection[Solution], outcome: Outcome
    ) -> Outcome:
        """A solution that takes its worker down is struck out, and the rest start again in a new one."""
        outcome, with_torch, retries = replace(outcome, timing="measured"), True, 1
        with gpus.worker() as worker:
            while entrants:
                solutions = {str(entrant.trial.solution): entrant.trial.solution for entrant in entrants}
                known = [each for each in solutions.values() if each in favoured or each in self._winners]
                try:
                    trials, winner, vendor = worker.call(MEASURE, worker.device, task, entrants, known, with_torch)
                except JobFailed as failure:
                    if failure.mark == TORCH:
                        with_torch = False
                        continue
                    out_of_memory = "OutOfMemory" in str(failure)
                    if failure.mark not in solutions and retries and not out_of_memory:
                        retries -= 1
                        continue
                    culprit = solutions.get(failure.mark or "")
                    struck = [entrant for entrant in entrants if culprit in (None, entrant.trial.solution)]
                    failed = [replace(entrant.trial, status="failed", reason=str(failure)) for entrant in struck]
                    outcome, entrants = _with(outcome, failed), [each for each in entrants if each not in struck]
                else:
                    self._winners.add(winner)
                    return replace(_with(outcome, trials), winner=winner, vendor=vendor)
        return outcome


def _warm_up(gpus: Lane, case: Case) -> None:
    with gpus.worker() as worker, suppress(JobFailed):
        worker.call(WARM_UP, worker.device, case)


def _validated(gpus: Lane, case: Case, trial: Trial) -> Trial:
    try:
        with gpus.worker() as worker:
            return _checked(trial, worker.call(CHECK, worker.device, case, trial.solution))
    except JobFailed as failure:
        return replace(trial, status="failed", reason=str(failure))


def _after_compiling(entrant: Entrant, launches: list[Future[Any]], target: Target) -> Trial:
    try:
        every = [launch.result() for launch in launches]
    except JobFailed as failure:
        return replace(entrant.trial, status="failed", reason=f"compiling: {failure}")
    if not every:
        return replace(entrant.trial, status="rejected", reason="the output is empty, so nothing is launched")
    facts = every[entrant.main]
    trial = replace(
        entrant.trial, facts=facts._replace(wave_grid=facts.wave_grid[:: -1 if entrant.trial.solution.swap else 1])
    )
    if (shared := max(each.shared_bytes for each in every)) > target.shared_bytes:
        reason = f"compiled, it needs {shared} bytes of shared memory, and {target.name} has {target.shared_bytes}"
        return replace(trial, status="rejected", reason=reason)
    return trial


def _checked(trial: Trial, check: Trial) -> Trial:
    return replace(check, untuned=trial.untuned, scratch_bytes=trial.scratch_bytes, facts=trial.facts)


def _with(outcome: Outcome, trials: list[Trial]) -> Outcome:
    newer = {trial.solution: trial for trial in trials}
    return replace(outcome, trials=tuple(newer.get(trial.solution, trial) for trial in outcome.trials))


def _ranked_by_model(outcome: Outcome) -> Outcome:
    """The model does not know what spills cost, so a solution that spills wins only if all do."""
    valid = [trial for trial in outcome.trials if trial.status == "ok"]
    if not valid:
        return outcome
    best = min(valid, key=lambda trial: (bool(trial.facts.spills), trial.time_us))
    passed_over = [trial for trial in valid if (trial.time_us or 0) < (best.time_us or 0)]
    reason = "it spills registers, which the estimate leaves out"
    outcome = _with(outcome, [replace(trial, status="pruned", reason=reason) for trial in passed_over])
    return replace(outcome, winner=best.solution)
