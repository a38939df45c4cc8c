"""What every reader yields. Operands and axes are torch's, except where a field says that it is as written."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from tritongemm.core import ACTIVATIONS, InputError, Problem, Solution
from tritongemm.formats.blas import measures


class Init(IntEnum):
    """How a tensor is filled, under Tensile's numbers. An element's index is its place in memory order."""

    ZERO = 0
    ONE = 1
    TWO = 2
    RANDOM_INTEGERS = 3  # within 100 for fp32, 1000 for fp64, and 3 for the other types
    NAN = 4
    INF = 5
    SERIAL = 8  # the index
    SERIAL_CONTIGUOUS = 9  # the position along the contiguous axis
    SERIAL_STRIDED = 10  # the position along the other axis
    IDENTITY = 11
    SIN = 12  # of the index
    COS = 13
    ABS_SIN = 14
    ABS_COS = 15
    RANDOM_NARROW = 16  # either sign, with exponents in a narrow range
    MINUS_ONE = 17
    LARGEST = 18
    LEAST_SUBNORMAL = 19
    GREATEST_SUBNORMAL = 20
    RANDOM_UNIFORM = 21  # within 1, or within 128 for integers


@dataclass(frozen=True)
class Fills:
    """Each tensor's fill. `a` is torch's a, which a Tensile file calls B. MX scales take `mx_a` and `mx_b`."""

    a: Init = Init.RANDOM_INTEGERS
    b: Init = Init.RANDOM_INTEGERS
    c: Init = Init.RANDOM_INTEGERS
    aux: Init = Init.ZERO
    bias: Init = Init.RANDOM_INTEGERS
    alpha_vector: Init = Init.RANDOM_INTEGERS
    scale_a: Init = Init.TWO
    scale_b: Init = Init.TWO
    scale_c: Init = Init.TWO
    scale_out: Init = Init.TWO
    mx_a: Init = Init.ONE
    mx_b: Init = Init.ONE


@dataclass(frozen=True)
class Settings:
    """What a source says about values, validation and timing. None leaves the choice to the tuner."""

    alpha: float = 1.0
    beta: float = 1.0  # counts only where the problem's epilogue has c
    activation_args: tuple[float, ...] | None = None  # p and q; see `arguments_of`
    fills: Fills | None = None
    seed: int = 0
    elements_to_validate: int | None = None  # of each candidate: -1 is all and 0 is none
    warmups: int | None = None
    syncs: int | None = None  # the timed launches are syncs times enqueues
    enqueues: int | None = None
    rotating_bytes: int | None = None  # cycle through this much in copies of the tensors, to defeat the caches
    max_workspace_bytes: int | None = None  # a fork that needs more scratch is rejected
    skip_slow_ratio: float | None = None  # prune a solution whose warm-up time, times this, is over the best time
    c_is_out: bool = False  # c and the output are one tensor
    device: int | None = None

    def arguments_of(self, activation: str | None) -> tuple[float, ...]:
        """The arguments to pass with an activation: as many as it takes."""
        defaults = ACTIVATIONS[activation] if activation else ()
        return defaults if self.activation_args is None else self.activation_args[: len(defaults)]


_RELATIONS: dict[str, Callable[[float, float], bool]] = {
    "a multiple of": lambda found, value: found % value == 0,
    "equal to": operator.eq,
    "at least": operator.ge,
    "at most": operator.le,
}


@dataclass(frozen=True)
class Condition:
    """One Assert* limit. It speaks as the file does, in BLAS axes: M is torch's n, and lda belongs to torch's b."""

    parameter: str
    quantity: str  # a key of `blas.measures`
    relation: str  # a key of `_RELATIONS`
    value: float

    def failure(self, problem: Problem) -> str | None:
        for measured in measures(problem):
            if not _RELATIONS[self.relation](found := measured[self.quantity], self.value):
                return f"{self.parameter} needs {self.quantity} to be {self.relation} {self.value}, and it is {found}"
        return None


@dataclass(frozen=True)
class Fork:
    """One distinct solution that a group's fork parameters give."""

    solution: Solution
    asked: str  # as written, such as "MatrixInstruction [16, 16, 8, 1, 1, 4, 4, 2, 2], DepthU 16"
    combinations: int = 1  # how many fork combinations merged into it
    difference: str = ""  # where the nearest legal solution is used, how it differs from what was asked
    eligibility: tuple[tuple[Condition, ...], ...] = ((),)  # it serves a problem that meets all of any one set

    def ineligible(self, problem: Problem) -> str | None:
        """Why the Assert* parameters keep this fork from serving `problem`, or None."""
        failures = [next(filter(None, (c.failure(problem) for c in each)), None) for each in self.eligibility]
        return failures[0] if all(failures) else None


@dataclass(frozen=True)
class Rejected:
    """Fork combinations that describe no kernel, and why."""

    asked: str
    reason: str
    combinations: int = 1


@dataclass(frozen=True)
class Group:
    """One Tensile size group, or one log's problems of a type. Every fork is legal for every problem's type."""

    source: str  # the file and the place, such as "configs/gemm.yaml:37"
    problems: tuple[Problem, ...] = ()  # distinct; one size gives several where it runs with several epilogues
    calls: tuple[int, ...] = ()  # for each problem; 1 where the source has no counts
    sizes: tuple[tuple[int, int, int, int], ...] = ()  # the distinct (m, n, batch, k), as written
    blas_axes: bool = False  # the source's m is torch's n, its A is torch's b, and its MT0 is block_n
    forks: tuple[Fork, ...] = ()  # with none, the group takes the built-in candidates whatever the search
    rejected: tuple[Rejected, ...] = ()
    fork_combinations: int = 0
    skipped: str | None = None  # the unsupported feature by name; such a group has no problems
    settings: Settings = Settings()
    custom_kernels: int = 0  # hand-written kernels that the group names; the built-in candidates stand in for them

    def solutions_for(self, problem: Problem) -> tuple[Solution, ...]:
        """The forks that the Assert* parameters let serve it. Most forks share theirs, which are then tested once."""
        samples = {fork.eligibility: fork for fork in self.forks}
        barred = {eligibility for eligibility, fork in samples.items() if fork.ineligible(problem)}
        return tuple(fork.solution for fork in self.forks if fork.eligibility not in barred)

    def as_written(self, problem: Problem) -> tuple[int, int, int, int]:
        """A problem's (m, n, batch, k) in the source's axes."""
        m, n = (problem.n, problem.m) if self.blas_axes else (problem.m, problem.n)
        return m, n, problem.batch, problem.k


@dataclass(frozen=True)
class Workload:
    """All that was read. Each message names its file."""

    groups: tuple[Group, ...] = ()
    warnings: tuple[str, ...] = ()  # the user may want to mend something, such as an unknown key
    notices: tuple[str, ...] = ()  # nothing is wrong, but the user should know
    passed_over: tuple[tuple[str, int], ...] = ()  # each file with lines that hold no GEMM, and their count
    errors: tuple[InputError, ...] = ()  # one for each bad file or problem; the rest was still read
