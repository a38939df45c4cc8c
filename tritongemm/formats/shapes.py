"""Shape lists, all in torch's axes: shapes.yaml, a CSV of m, n and k, and --shape."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import yaml

from tritongemm.core import InputError, Problem, Target
from tritongemm.core.files import write_atomically
from tritongemm.formats.document import Section, Value
from tritongemm.formats.findings import Findings, NoGemms, Repeats, Tally
from tritongemm.formats.plain import problem_from_dict, problem_to_dict
from tritongemm.formats.values import integer, shown, unknown

FORMAT = 1
DEFAULT_DTYPE = "bf16"

_SIZES = ("m", "n", "k")
_DTYPES = ("dtype", "a_dtype", "b_dtype", "out_dtype")
_COLUMNS = {
    **{name: name for name in (*_SIZES, *_DTYPES, "batch", "layout", "calls")},
    **{"b": "batch", "batch_count": "batch", "batch_size": "batch", "count": "calls", "call_count": "calls"},
    **{"type": "dtype", "data_type": "dtype", "precision": "dtype"},
}
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?\d")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # not a spreadsheet's #N/A or #REF!


def write_shapes(path: str | Path, calls: Mapping[Problem, int]) -> None:
    """Write shapes.yaml, one problem a line with the most work first. The file is replaced whole or not at all."""
    ordered = sorted(calls, key=lambda problem: -problem.flops * calls[problem])
    entries = [problem_to_dict(problem) | {"calls": calls[problem]} for problem in ordered]
    lines = [f"- {yaml.safe_dump(entry, default_flow_style=True, sort_keys=False, width=2**30)}" for entry in entries]
    header = (
        f"# GEMMs for `tritongemm tune`. In torch's axes: a is (m, k) and b is (k, n).\nformat: {FORMAT}\nproblems:\n"
    )
    write_atomically(path, header + "".join(lines))


def read_shapes_yaml(root: Value, target: Target, found: Findings) -> None:
    document = Section(root, ("format", "problems")).refuse_strays("key")
    if (version := document["format"].read(integer, default=FORMAT)) > FORMAT:
        raise document["format"].error(f"format {version} is from a newer tritongemm; this one reads format {FORMAT}")
    tally = Tally()
    for entry in document["problems"].items():
        with found.attempt(entry.place):
            problem, calls = _entry({value.name.lower(): value.plain() for value in entry.pairs()}, target)
            if problem.flops:
                tally.add(problem, calls, entry.place)
            else:
                found.passed_over += 1
    found.groups += tally.groups()
    if not (found.groups or found.errors):
        raise NoGemms(f"{found.file}: it lists no problems")


def read_shapes(shapes: Sequence[str], target: Target, defaults: Mapping[str, str]) -> Findings:
    """The words of `--shape MxNxK[xBATCH]`. `defaults` has any dtype and layout."""
    tally, found = Tally(), Findings("--shape")
    for shape in shapes:
        with found.attempt(f"--shape {shape[:60]}"):
            sizes = re.split("[x×,]", shape.lower())
            if len(sizes) not in (3, 4):
                raise ValueError("a shape is MxNxK or MxNxKxBATCH, such as 4096x4096x1024")
            row = dict(zip((*_SIZES, "batch"), sizes, strict=False))
            tally.add(*_typed_entry({"dtype": DEFAULT_DTYPE, **defaults, **row}, target), "--shape")
    found.groups += tally.groups()
    return found


def csv_layout(line: str) -> tuple[str, list[str]] | None:
    """The delimiter and the column names, if this line is a CSV's header."""
    for delimiter in _DELIMITERS:
        with suppress(ValueError):
            cells = [re.sub(r"[\s-]+", "_", cell.strip("# ").lower()) for cell in _cells(line, delimiter, ())]
            if set(_SIZES) <= set(cells):
                return delimiter, cells
    return None


def read_csv(lines: Iterable[str], target: Target, defaults: Mapping[str, str], found: Findings) -> None:
    """Rows under a header that names m, n and k, or rows of just those three. `defaults` fills empty cells."""
    tally, untyped = Tally(), False
    for (columns, cells), (number, _, calls) in _distinct_rows(lines, found).items():
        with found.attempt(place := f"{found.file}:{number}"):
            if any(cells[len(columns) :]):
                raise ValueError(f"the row has {len(cells)} cells for the {len(columns)} columns of the header")
            row = {**defaults, **{column: cell for column, cell in zip(columns, cells, strict=False) if cell}}
            untyped |= "dtype" not in row and not {"a_dtype", "b_dtype"} <= row.keys()
            problem, each = _typed_entry({"dtype": DEFAULT_DTYPE, **row}, target)
            tally.add(problem, calls * each, place)
    found.groups += tally.groups()
    if not (found.groups or found.errors):
        raise NoGemms(f"{found.file}: found no rows of sizes under a header that names m, n and k")
    if untyped:
        found.notices.append(f"{found.file}: rows with no dtype are taken as {DEFAULT_DTYPE}")


def _distinct_rows(lines: Iterable[str], found: Findings) -> Repeats:
    """By their columns and cells, without the cells that cannot change the problem."""
    distinct, numbered = Repeats(found.file), enumerate(lines, 1)
    delimiter, headed = "", False
    columns: tuple[str, ...] = _SIZES
    for number, line in numbered:
        if not line.strip(_DELIMITERS + '" \n'):
            continue
        comment = _COMMENT.match(line)
        # numpy writes a header as a comment. Below a plain header, a comment is none.
        if "k" in line.lower() and not (headed and comment) and (header := csv_layout(line)):
            delimiter, columns = header[0], _columns(header[1], f"{found.file}:{number}", found)
            headed = not comment
            continue
        delimiter = delimiter or _bare_delimiter(line)
        try:
            cells = _cells(line, delimiter, map(itemgetter(1), numbered)) if delimiter and not comment else []
        except ValueError as error:
            raise InputError(f"{found.file}:{number}: {error}") from None
        calls, sized = 1, False
        for index, (column, cell) in enumerate(zip(columns, cells, strict=False)):
            if column in _SIZES:
                sized = sized or bool(_NUMBER.match(cell))
            elif not column:
                cells[index] = ""
            elif column == "calls" and cell.isdecimal() and len(cell) < 19:
                cells[index], calls = "", int(cell)
        if sized:
            distinct.add((columns, tuple(cells)), line, number, calls)
        else:
            found.passed_over += 1
    return distinct


def _cells(line: str, delimiter: str, rest: Iterable[str]) -> list[str]:
    """A row's cells. It takes more lines from `rest` only where a quoted cell holds a line break."""
    rows = csv.reader(chain([line], rest), delimiter=delimiter, skipinitialspace=True, strict=line.count('"') % 2 == 1)
    try:
        return [cell.strip() for cell in next(rows, [])]
    except csv.Error as error:
        raise ValueError(f"broken CSV; is a quote left open? ({error})") from None


def _bare_delimiter(line: str) -> str:
    """The delimiter of a row of three numbers, which needs no header."""
    match = re.fullmatch(rf"\d+([{_DELIMITERS}])\d+\1\d+\1*", re.sub(r'[" \n]|\.00?\b', "", line))
    return match[1] if match else ""


def _columns(header: list[str], place: str, found: Findings) -> tuple[str, ...]:
    if {"solution", "status"} <= set(header):
        raise NoGemms(f"{found.file}: this holds a run's results, and is no list of shapes")
    columns = tuple(_COLUMNS.get(name, "") for name in header)
    for name, column in zip(header, columns, strict=True):
        if column and columns.count(column) > 1:
            raise InputError(f"{place}: two columns give {column}")
        if name and not column and len(found.warnings) < len(_COLUMNS):
            found.warnings.append(f"{place}: {unknown('column', name, _COLUMNS)}; it is ignored")
    return columns


def _entry(data: dict[str, Any], target: Target) -> tuple[Problem, int]:
    """A problem and its calls. The short names fp8 and bf8 mean the target's own flavour."""
    own = {"fp8": target.fp8[0], "bf8": target.fp8[1]}
    data |= {key: own.get(str(data[key]).lower(), data[key]) for key in _DTYPES if key in data}
    calls = data.pop("calls", None)
    return problem_from_dict(data), integer(calls, "calls") if calls else 1


def _typed_entry(data: dict[str, Any], target: Target) -> tuple[Problem, int]:
    """An entry that a person wrote, where an empty GEMM is a slip."""
    problem, calls = _entry(data, target)
    if not problem.flops:
        raise ValueError(
            f"every size must be at least 1, not {shown((problem.m, problem.n, problem.k, problem.batch))}"
        )
    return problem, calls
