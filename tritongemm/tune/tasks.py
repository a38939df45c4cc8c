"""What the tuner is asked and what it answers: the data that passes between its processes."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tritongemm.core import Problem, Solution, Target
from tritongemm.formats.workload import Settings
from tritongemm.selection.table import Row, Size

SEARCHES = ("auto", "forks", "exhaustive", "served")
INTERPRETER = -1  # in the place of a GPU's index
TORCH = "torch"  # the mark of a worker that is running torch's own calls

# How far a solution is taken. "compile" needs no GPU, nor does "interpret", which ranks by the cost model. "build" also
# makes the launchers of this machine's GPU, and "validate" and "measure" run on it.
Depth = Literal["compile", "build", "interpret", "validate", "measure"]


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class Machine(NamedTuple):
    gpus: tuple[Target, ...]  # by device index
    triton: str
    torch: str


@dataclass(frozen=True)
class Case:
    problem: Problem
    target: Target
    settings: Settings = Settings()


@dataclass(frozen=True)
class Task:
    """`search` is one of SEARCHES, or "untuned" for the one solution that `gemm` picks by itself."""

    case: Case
    forks: tuple[Solution, ...]
    search: str
    depth: Depth


class Facts(NamedTuple):
    """What the compiled code shows."""

    instruction: str = ""
    wave_grid: tuple[int, ...] = ()  # along torch's m and n
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None


@dataclass(frozen=True)
class Trial:
    """One solution's fate on one problem."""

    solution: Solution
    status: str = "ok"
    reason: str = ""
    untuned: bool = False
    scratch_bytes: int | None = None
    facts: Facts = Facts()
    max_error: float | None = None
    checked_at: Size | None = None
    time_us: float | None = None


class Entrant(NamedTuple):
    trial: Trial
    estimate_us: float = 0.0
    kernels: tuple[str, ...] = ()  # a digest of each launch's compiled kernel
    main: int = 0  # the launch that multiplies


class Vendor(NamedTuple):
    name: str = ""
    time_us: float | None = None
    use: bool = False


@dataclass(frozen=True)
class Outcome:
    key: str  # the type and the size that `gemm` will look up
    size: Size
    trials: tuple[Trial, ...] = ()
    winner: Solution | None = None
    timing: str = ""
    vendor: Vendor = Vendor()
    failure: str = ""  # why the problem as a whole could not be tuned

    @property
    def row(self) -> Row | None:
        for trial in self.trials:
            if trial.solution == self.winner and trial.time_us is not None:
                return Row(trial.solution, trial.time_us, self.timing, self.vendor.time_us, self.vendor.use)
        return None

    @property
    def why_no_winner(self) -> str:
        return self.failure or next((trial.reason for trial in self.trials), "no solution was entered")
