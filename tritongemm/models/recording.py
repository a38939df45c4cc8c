"""Capturing the GEMMs of a block of code, or of a whole command, into shapes.yaml."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tritongemm.core import InputError, Problem
from tritongemm.formats import write_shapes
from tritongemm.models import journal


def _check_writable(path: Path) -> None:
    """Before the program runs, so that a slip does not cost the run."""
    try:
        if path.is_dir():
            raise InputError(f"{path}: this is a folder; name a file, such as shapes.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


@contextmanager
def capture(path: str | os.PathLike[str] | None = None) -> Iterator[Counter[Problem]]:
    """Count the GEMMs that this thread and its backward passes run. Compiled code runs eagerly meanwhile.

    Yields the calls by problem. Any that there are go to `path` at the end, also if the block raises.
    """
    from tritongemm.models.observe import Observer, eager_stance

    calls: Counter[Problem] = Counter()
    file = None if path is None else Path(path).absolute()
    if file:
        _check_writable(file)
    try:
        with eager_stance, Observer(lambda problem: calls.update([problem])):
            yield calls
    finally:
        if file and calls:
            write_shapes(file, calls)


def capture_command(command: Sequence[str], path: Path) -> tuple[Counter[Problem], int]:
    """Capture every Python process that `command` starts. Returns the calls and its exit status."""
    _check_writable(path)
    with tempfile.TemporaryDirectory(prefix="tritongemm-capture-") as folder:
        search = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = os.environ | {journal.VARIABLE: folder, "PYTHONPATH": os.pathsep.join(search)}
        variables["TORCHDYNAMO_DISABLE"] = "1"  # compiled code would hide its GEMMs
        try:
            child = subprocess.Popen(command, env=variables)
        except OSError as error:
            raise InputError(f"{command[0]}: {error.strerror}") from None
        with _signals_passed_to(child):
            status = child.wait()
            if calls := journal.read(Path(folder)):
                write_shapes(path, calls)
    return calls, status if status >= 0 else 128 - status


@contextmanager
def _signals_passed_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """Only the child stops, so that what it ran is still written. A terminal sends it Ctrl-C by itself."""

    def forward(number: int, _: object) -> None:
        if not (number == signal.SIGINT and sys.stdin and sys.stdin.isatty()):
            child.send_signal(number)

    before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
