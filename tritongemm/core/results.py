"""results.csv: a row for each problem and solution. Sizes, operands and blocks are in the source's axes."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from tritongemm.core.errors import InputError
from tritongemm.core.files import write_atomically

FILE = "results.csv"
STATUSES = ("ok", "rejected", "pruned", "wrong", "failed")

# An empty cell is "" in a text column and None in the others.
COLUMNS: dict[str, type] = {
    "source": str,
    "target": str,
    "m": int,
    "n": int,
    "k": int,
    "batch": int,
    "a_dtype": str,
    "b_dtype": str,
    "out_dtype": str,
    "layout": str,
    "solution": str,  # as table.json has it, in torch's axes; empty where there is none to name
    "block_m": int,
    "block_n": int,
    "block_k": int,
    "num_warps": int,
    "num_stages": int,
    "instruction": str,
    "status": str,
    "reason": str,
    "max_error": float,  # the largest difference from the rounded reference, over the reference's largest magnitude
    "time_us": float,
    "timing": str,  # "measured" or "estimated"; empty where there is no time
    "tflops": float,
    "vendor_us": float,
    "winner": bool,
    "vendor": str,  # the torch call that took vendor_us
    "use_vendor": bool,
    "origin": str,  # "fork" or "built-in"
    "untuned": bool,  # gemm runs this solution when no user's table is loaded
    "asked": str,
    "difference": str,
    "combinations": int,  # the fork combinations that the row stands for
    "wave_grid": str,
    "registers": int,
    "spills": int,
    "shared_bytes": int,
    "scratch_bytes": int,
    "checked_at": str,  # MxNxKxBATCH: the problem's size, or a smaller one with the same edges
    "problem_type": str,  # ProblemType.key, as table.json has it
    "problem": str,  # a digest of the whole problem; with `source` it tells which rows competed
    "blas_axes": bool,  # the source's m is torch's n, and its A is torch's b
    "calls": int,
    "flops": float,
    "bytes": float,
}

_SPECIAL_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


def quoted(text: str) -> str:
    """Text that a spreadsheet shows and does not evaluate."""
    return "'" + text if text.lstrip(" ").startswith(_SPECIAL_STARTS) else text


def unquoted(cell: str) -> str:
    """The inverse of `quoted`."""
    return cell.removeprefix("'")


def write_rows(path: str | os.PathLike[str], rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(chain(COLUMNS, *rows)))
    writer.writeheader()
    for row in rows:
        writer.writerow({name: quoted(x) if name in COLUMNS and isinstance(x, str) else x for name, x in row.items()})
    write_atomically(path, text.getvalue())


def _value(kind: type, cell: str) -> Any:
    if kind is str:
        return unquoted(cell)
    return None if not cell else cell.lower() == "true" if kind is bool else kind(cell)


def _row(cells: Mapping[str, str]) -> dict[str, Any]:
    if cells["status"] not in STATUSES:
        raise ValueError(f"this row is no result: its status is none of {', '.join(STATUSES)}")
    added = {name: cell or "" for name, cell in cells.items() if name and name not in COLUMNS}
    return {name: _value(kind, cells.get(name) or "") for name, kind in COLUMNS.items()} | added


def read_rows(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Each row, with every column of COLUMNS in its type, and any that a user added as it stands."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            if not {"source", "solution", "status"} <= set(reader.fieldnames or ()):
                raise InputError(
                    f"{path}: its first line must name source, solution and status, with commas between the columns. "
                    "If a spreadsheet saved it, save it with commas, not semicolons or tabs, and with no title line"
                )
            try:
                return [_row(cells) for cells in reader if any(cells.values())]
            except ValueError as error:
                raise InputError(f"{path}:{reader.line_num}: {error}") from None
    except (OSError, csv.Error, UnicodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', error)}") from None
