"""Recorded timings of many solutions for each of many problems. With them the model and the search need no GPU."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from typing import NamedTuple

from tritongemm.core import Problem, Solution
from tritongemm.formats import problem_from_dict, problem_to_dict


class Recording(NamedTuple):
    problem: Problem
    times: dict[Solution, float]  # microseconds

    @property
    def best(self) -> float:
        return min(self.times.values())


def write_recordings(path: Path, recordings: list[Recording], card: str) -> None:
    names = sorted({str(solution) for recording in recordings for solution in recording.times})
    index = {name: place for place, name in enumerate(names)}
    problems = [
        [problem_to_dict(problem), {index[str(solution)]: float(f"{time:.4g}") for solution, time in times.items()}]
        for problem, times in recordings
    ]
    text = json.dumps({"card": card, "solutions": names, "problems": problems}, separators=(",", ":"))
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def read_recordings(path: Path) -> list[Recording]:
    data = json.loads(gzip.decompress(path.read_bytes()))
    solutions = [Solution.parse(name) for name in data["solutions"]]
    return [
        Recording(problem_from_dict(problem), {solutions[int(place)]: time for place, time in times.items()})
        for problem, times in data["problems"]
    ]
