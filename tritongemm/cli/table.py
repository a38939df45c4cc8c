"""`tritongemm table`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tritongemm.cli.console import Reporter, print_columns, printable, say
from tritongemm.cli.tune import Cluster, Jobs, TimeLimit
from tritongemm.core import InputError
from tritongemm.selection.table import Row, Size, Table
from tritongemm.tune import verify as verifying
from tritongemm.tune.folder import TABLE
from tritongemm.tune.session import Session
from tritongemm.tune.tuner import TIME_LIMIT

app = typer.Typer(no_args_is_help=True, help="Show, merge, compare and verify selection tables.")

TablePath = Annotated[str, Argument(help="A table.json, or the folder that holds one.")]


def _rows(table: Table) -> dict[tuple[str, Size], Row]:
    return {(key, size): row for key, grid in sorted(table.grids.items()) for size, row in sorted(grid.items())}


def _size(size: Size) -> str:
    return "x".join(map(str, size))


def _time(row: Row | None) -> str:
    return f"{row.time_us:.1f} {row.timing}" if row else "-"


def _stamp(table: Table) -> str:
    architecture, cus, triton, version = table.stamp
    return printable(f"{architecture}, {cus} CUs, Triton {triton}, tritongemm {version}")


def _destination(out: str, read: Set[tuple[tuple[str, Size], Row]]) -> Path:
    """A table that is there may be replaced only if each of its rows is among those that were `read`."""
    path = Path(out, TABLE) if Path(out).is_dir() or out.endswith("/") else Path(out)
    if path.exists() and path.stat().st_size and (lost := _rows(Table.read(path)).items() - read):
        raise InputError(f"{path} has {len(lost)} other rows, which would be lost; merge it in, or delete it")
    return path


def _write(table: Table, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        table.write(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    print(printable(f"{path}: {len(table)} rows for {_stamp(table)}"))


@app.command()
def show(table: TablePath, type: Annotated[str, Option(help="Only the types whose name has this text.")] = "") -> None:
    """Print a table's stamp and rows."""
    loaded = Table.read(table)
    solutions = {row.solution for row in _rows(loaded).values()}
    print(f"{_stamp(loaded)}: {len(loaded)} rows, {len(loaded.grids)} types, {len(solutions)} solutions\n")
    print_columns(
        ("type", "MxNxKxBATCH", "solution", "us", "torch's us", "runs"),
        (
            (key, _size(size), row.solution, _time(row), f"{row.vendor_us:.1f}" if row.vendor_us else "-")
            + ("torch" if row.use_vendor else "triton",)
            for (key, size), row in _rows(loaded).items()
            if type in key
        ),
    )


@app.command()
def merge(
    tables: Annotated[list[str], Argument(help="Tables of one architecture.")],
    out: Annotated[str, Option("--out", "-o", help="The table to write, which may be one of them.")],
) -> None:
    """Join tables. A later row replaces an earlier one, except that an estimate never replaces a measurement."""
    merged, *others = map(Table.read, tables)
    path = _destination(out, {row for table in (merged, *others) for row in _rows(table).items()})
    for other in others:
        merged.merge(other)
        if other.stamp != merged.stamp:
            say("warning", f"{other.path} was tuned for {_stamp(other)}; the merged table keeps the first one's stamp")
    _write(merged, path)


@app.command()
def diff(before: TablePath, after: TablePath) -> None:
    """List the rows that were added, removed or given another solution. The exit status is 1 if there are any."""
    tables = Table.read(before), Table.read(after)
    if tables[0].stamp != tables[1].stamp:
        print(f"before: {_stamp(tables[0])}\nafter:  {_stamp(tables[1])}\n")
    old, new = map(_rows, tables)

    def choice(row: Row | None) -> str:
        return "-" if row is None else f"{row.solution}" + (", by torch" if row.use_vendor else "")

    places = sorted(old.keys() | new.keys())
    pairs = [(key, size, old.get((key, size)), new.get((key, size))) for key, size in places]
    lines = [
        ("added" if not was else "removed" if not now else "changed", key, _size(size))
        + (choice(was), _time(was), choice(now), _time(now))
        for key, size, was, now in pairs
        if choice(was) != choice(now)
    ]
    if lines:
        print_columns(("", "type", "MxNxKxBATCH", "before", "us", "after", "us"), lines)
    counts = Counter(line[0] for line in lines)
    print(*(f"{counts[word]} {word}," for word in ("added", "removed", "changed")), f"{len(places) - len(lines)} alike")
    raise typer.Exit(1 if lines else 0)


@app.command()
def verify(
    table: TablePath,
    tolerance: Annotated[float, Option(min=0, help="The share by which a winner may have slowed.")] = 0.1,
    out: Annotated[str | None, Option("--out", "-o", help="Write the valid rows there, with their new times.")] = None,
    cluster: Cluster = None,
    time_limit: TimeLimit = TIME_LIMIT,
    jobs: Jobs = None,
) -> None:
    """Compile, validate and time each winner again. The exit status is 1 unless all are right and as fast as before."""
    loaded = Table.read(table)
    if out:
        _destination(out, _rows(loaded).items())  # before the work, and again after it
    with Reporter("verifying") as reporter, Session(cluster, time_limit, jobs) as session:
        findings, renewed = verifying.verify(loaded, tolerance, session, reporter)
    if faults := [each for each in findings if each.verdict != "ok"]:
        print_columns(
            ("", "type", "MxNxKxBATCH", "solution", "us before", "us now", "reason"),
            (
                (x.verdict, x.key, _size(x.size), x.before.solution, _time(x.before), _time(x.after), x.reason)
                for x in faults
            ),
        )
    counts = Counter(each.verdict for each in findings)
    print(", ".join([f"{len(findings)} rows", *(f"{count} {verdict}" for verdict, count in counts.items())]))
    if out:
        _write(renewed, _destination(out, _rows(loaded).items()))
    raise typer.Exit(1 if faults else 0)
