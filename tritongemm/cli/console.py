"""Printing. Results go to stdout and all else to stderr, and no text is ever read as markup."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from rich import progress
from rich.console import Console
from rich.text import Text

from tritongemm.tune.session import Listener

_errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_COLOURS = {"note": "cyan", "warning": "yellow", "error": "red"}
_SECONDS_BETWEEN_LINES = 15


def printable(text: str) -> str:
    """A name from a file cannot steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def say(level: str, text: str) -> None:
    _errors.print(Text.assemble((f"{level}:", _COLOURS[level]), " ", printable(text)))


def print_columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned and never wrapped or cut, so that a line can be searched and a solution copied."""
    lines = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


class Reporter(Listener):
    """A progress bar on a terminal, and a line now and then in a log."""

    def __init__(self, verb: str) -> None:
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
        self._bar = progress.Progress(
            progress.SpinnerColumn(), verb, *columns, console=_errors, transient=True, disable=not _errors.is_terminal
        )
        self._task, self._verb, self._last_line = self._bar.add_task(verb, total=None), verb, time.monotonic()

    def __enter__(self) -> Reporter:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def say(self, level: str, text: str) -> None:
        say(level, text)

    def progress(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)
        if not _errors.is_terminal and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            say("note", f"{self._verb}: {done} of {total}")
