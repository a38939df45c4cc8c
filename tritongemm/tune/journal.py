"""journal.jsonl: each problem's outcome, added as it arrives, so that a run which is cut short can go on."""

from __future__ import annotations

import errno
import json
import os
import re
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from tritongemm.core import Solution
from tritongemm.tune.tasks import Facts, Machine, Outcome, Task, Trial, Vendor, digest

FILE = "journal.jsonl"
_KEY = re.compile(rb'{"(?:task|wrong)": "(\w+)"')
_DECIDING = ("core", "kernels", "runtime", "selection", "tune")  # the packages whose code decides an outcome


@cache
def _code() -> str:
    package = Path(__file__).parents[1]
    return digest(*(file.read_bytes() for name in _DECIDING for file in sorted((package / name).rglob("*.py"))))


def key_of(task: Task, machine: Machine) -> str:
    """Changes with anything that could change the outcome."""
    return digest(task, machine.triton, machine.torch, _code())


def append(folder: Path, key: str, outcome: Outcome) -> None:
    """Call it with the folder locked. A problem with no winner, or one that met a full disk, is left to try again."""
    records: list[Any] = [{"wrong": _verdict(outcome, x.solution)} for x in outcome.trials if x.status == "wrong"]
    if outcome.winner and not any(os.strerror(errno.ENOSPC) in trial.reason for trial in outcome.trials):
        trials = [vars(trial) | {"solution": str(trial.solution)} for trial in outcome.trials]
        records.append({"task": key, **asdict(outcome), "trials": trials, "winner": str(outcome.winner)})
    with (folder / FILE).open("a", encoding="ascii") as file:
        # The line break comes first, so that a record which was cut short does not spoil the next.
        file.writelines("\n" + json.dumps(record) for record in records)


def _verdict(outcome: Outcome, solution: Solution | None) -> str:
    """The key of a record that voids the earlier ones in which this solution won."""
    return digest(outcome.key, outcome.size, outcome.timing, solution)


def index(folder: Path) -> dict[str, int]:
    """Where each key's latest record starts."""
    starts, start = {}, 0
    with suppress(FileNotFoundError), (folder / FILE).open("rb") as file:
        for line in file:
            if match := _KEY.match(line):
                starts[match[1].decode()] = start
            start += len(line)
    return starts


def read(folder: Path, starts: dict[str, int], key: str) -> Outcome | None:
    """None for a record that was cut short, or whose winner has since given a wrong result."""
    with (folder / FILE).open("rb") as file, suppress(ValueError, TypeError, KeyError, AttributeError):
        file.seek(starts[key])
        record = json.loads(file.readline())
        del record["task"]
        outcome = _outcome(record)
        return outcome if starts.get(_verdict(outcome, outcome.winner), 0) <= starts[key] else None
    return None


def _outcome(record: dict[str, Any]) -> Outcome:
    record["trials"] = tuple(map(_trial, record["trials"]))
    record.update(size=tuple(record["size"]), winner=Solution.parse(record["winner"]), vendor=Vendor(*record["vendor"]))
    return Outcome(**record)


def _trial(record: dict[str, Any]) -> Trial:
    facts, size = Facts(*record["facts"]), record["checked_at"]
    record.update(solution=Solution.parse(record["solution"]), checked_at=size and tuple(size))
    record.update(facts=facts._replace(wave_grid=tuple(facts.wave_grid)))
    return Trial(**record)
