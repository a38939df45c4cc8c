"""The commands, by name."""

from __future__ import annotations

import sys
from typing import Annotated, Any

import typer

from tritongemm.cli import bench, capture, conformance, report, table, tune
from tritongemm.cli.console import say
from tritongemm.core import VERSION, InputError

_STYLE: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}

app = typer.Typer(no_args_is_help=True, **_STYLE)
app.command()(tune.tune)
app.add_typer(table.app, name="table")
app.command()(conformance.conformance)
app.command()(bench.bench)
app.command()(capture.capture)
app.command()(report.report)


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Tune Triton GEMMs, and look after the tables that serve them."""
    if version:
        print(VERSION)
        raise typer.Exit


def _run(command: typer.Typer, name: str) -> None:
    try:
        command(prog_name=name)
    except InputError as error:
        say("error", str(error))
        sys.exit(2)
    except OSError as error:  # such as a full disk
        say("error", f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)


def main() -> None:
    _run(app, "tritongemm")


def tune_main() -> None:
    alone = typer.Typer(**_STYLE)
    alone.command(context_settings=_STYLE["context_settings"])(tune.tune)
    _run(alone, "python -m tritongemm.tune")
