"""`tritongemm capture`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tritongemm.cli.console import say
from tritongemm.models.recording import capture_command


def capture(
    command: Annotated[list[str], Argument(help="The program to run, after --.")],
    out: Annotated[Path, Option("--out", "-o", help="The list of shapes to write.")] = Path("shapes.yaml"),
) -> None:
    """Run a PyTorch program and record its GEMMs, even if it fails or is interrupted.

    The exit status is the program's, or 1 if it succeeded and ran no GEMM.
    """
    calls, status = capture_command(command, out)
    if calls:
        path = shlex.quote(f"./{out}" if str(out).startswith("-") else str(out))
        say("note", f"{len(calls)} problems in {calls.total():,} calls are in {out}. Next: tritongemm tune {path}")
    else:
        say("error", f"{command[0]} ran no GEMM through PyTorch, so {out} was not written")
    raise typer.Exit(status or int(not calls))
