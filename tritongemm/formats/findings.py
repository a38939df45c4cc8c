"""What a reader gathers while it works through one file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tritongemm.core import InputError, Problem, ProblemType
from tritongemm.formats import limits
from tritongemm.formats.values import at
from tritongemm.formats.workload import Group


class NoGemms(InputError):
    """A file is none of the kinds that are read. In a folder that is only a warning."""


@dataclass
class Findings:
    file: str
    groups: list[Group] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    passed_over: int = 0

    @contextmanager
    def attempt(self, place: str) -> Iterator[None]:
        """Record a fault in one problem or group, so that the rest of the file is still read."""
        try:
            with at(place):
                yield
        except limits.LimitError:
            raise
        except InputError as error:
            # A fault in a problem type is met again in each of its groups.
            if str(error) not in map(str, self.errors):
                limits.check(len(self.errors) + 1, limits.ERRORS, "errors in one file", self.file)
                self.errors.append(error)


class Repeats(dict[Any, list[int]]):
    """A file's distinct calls, each with its first line's number, its lines and its calls.

    They are all counted before any is parsed, so a file past a limit is refused quickly.
    """

    def __init__(self, file: str) -> None:
        self._file, self._characters = file, 0

    def add(self, call: Hashable, line: str, number: int, calls: int) -> None:
        if (counts := self.get(call)) is None:
            counts = self[call] = [number, 0, 0]
            self._characters += len(line)
            limits.check(len(self), limits.PROBLEMS, "distinct calls in one file", self._file)
            limits.check(self._characters, limits.CALL_CHARACTERS, "characters in distinct calls", self._file)
        counts[1] += 1
        counts[2] += calls


class Tally:
    """Call counts, which become a group for each problem type."""

    def __init__(self, blas_axes: bool = False) -> None:
        self.blas_axes = blas_axes
        self.types: dict[ProblemType, tuple[str, Counter[Problem]]] = {}
        self.problems = self.members = 0

    def add(self, problem: Problem, calls: int, place: str) -> None:
        if (entry := self.types.get(problem.type)) is None:
            entry = self.types[problem.type] = (place, Counter())
        if (before := entry[1].get(problem)) is None:
            self.problems += 1
            self.members += len(problem.members)
            check_problems(self.problems, self.members, place)
        entry[1][problem] = (before or 0) + calls

    def groups(self) -> Iterator[Group]:
        for place, calls in self.types.values():
            sizes = dict.fromkeys(map(Group(place, blas_axes=self.blas_axes).as_written, calls))
            yield Group(place, tuple(calls), tuple(calls.values()), tuple(sizes), self.blas_axes)


def check_problems(problems: int, members: int, place: str) -> None:
    limits.check(problems, limits.PROBLEMS, "problems in one file", place)
    limits.check(members, limits.MEMBERS, "members of grouped and pointer-array problems in one file", place)
