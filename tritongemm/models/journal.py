"""How captured processes hand over their GEMMs: a file for each problem, which grows by a byte for each call.

An append is atomic and unbuffered, so this holds across threads and forks, and a killed process loses nothing.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections import Counter
from functools import cache
from pathlib import Path

from tritongemm.core import Problem
from tritongemm.core.files import write_atomically
from tritongemm.formats import problem_from_dict, problem_to_dict

VARIABLE = "TRITONGEMM_CAPTURE"  # the journal's folder


def read(folder: Path) -> Counter[Problem]:
    calls: Counter[Problem] = Counter()
    for tally in folder.glob("*.calls"):
        calls[problem_from_dict(json.loads(tally.with_suffix(".json").read_bytes()))] += tally.stat().st_size
    return +calls


def observe_process() -> None:
    """Journal this process's GEMMs from now on, those of its later threads too."""
    from tritongemm.models.observe import Observer

    folder, start = Path(os.environ[VARIABLE]), threading.Thread.start

    @cache
    def tally_of(problem: Problem) -> Path:
        text = json.dumps(problem_to_dict(problem))
        name = hashlib.sha256(text.encode()).hexdigest()
        write_atomically(folder / f"{name}.json", text)
        return folder / f"{name}.calls"

    def report(problem: Problem) -> None:
        if folder.exists():  # a daemon may outlive the capture
            with tally_of(problem).open("ab", buffering=0) as tally:
                tally.write(b".")

    def start_observed(thread: threading.Thread) -> None:
        run = thread.run

        def observed() -> None:
            with Observer(report):
                run()

        thread.run = observed  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_observed  # type: ignore[method-assign, assignment]
    Observer(report).__enter__()
