"""table.json: for each problem type, a sorted grid of sizes and their winners. It is data only."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tritongemm.core import VERSION, InputError, Problem, Solution, Target
from tritongemm.core.files import write_atomically
from tritongemm.core.garbage import without_collector
from tritongemm.core.keys import type_from_key

FORMAT = 1
MAX_BYTES = 64 << 20
_MOST_US = 1e100
SHIPPED = Path(__file__).with_name("tables")

Size = tuple[int, int, int, int]  # m, n, k, batch


class Row(NamedTuple):
    solution: Solution
    time_us: float
    timing: str  # "measured" or "estimated"
    vendor_us: float | None = None
    use_vendor: bool = False  # torch's own call keeps the numerics and is more than 3% faster


_COLUMNS = ["m", "n", "k", "batch", *Row._fields]


class Stamp(NamedTuple):
    architecture: str
    cus: int
    triton: str
    tritongemm: str = VERSION

    def differences(self, target: Target, triton: str) -> str:
        """How the place of tuning differs from this one, as words that follow "was tuned"; empty if it does not."""
        if self.architecture != target.name:
            return f"for {self.architecture}, not {target.name}"
        pairs = ((f"on {self.cus} CUs", self.cus, target.cus), (f"with Triton {self.triton}", self.triton, triton))
        return " and ".join(f"{words}, not {now}" for words, then, now in pairs if then != now)


def size_of(problem: Problem) -> Size:
    return problem.m, problem.n, problem.k, problem.batch


@dataclass(eq=False)
class Table:
    stamp: Stamp
    grids: dict[str, dict[Size, Row]] = field(default_factory=dict)  # by ProblemType.key
    path: Path | None = None

    def __len__(self) -> int:
        return sum(map(len, self.grids.values()))

    def add(self, key: str, size: Size, row: Row) -> None:
        """A later row replaces an earlier one, except that an estimate never replaces a measurement."""
        grid = self.grids.setdefault(key, {})
        if row.timing == "measured" or size not in grid or grid[size].timing != "measured":
            grid[size] = row

    def merge(self, other: Table) -> None:
        if other.stamp.architecture != self.stamp.architecture:
            ours = f"{self.path or 'the other table'} is for {self.stamp.architecture}"
            raise InputError(f"{other.path or 'one table'} is for {other.stamp.architecture}, and {ours}")
        for key, grid in other.grids.items():
            for size, row in grid.items():
                self.add(key, size, row)

    def write(self, path: str | os.PathLike[str]) -> None:
        def line(size: Size, row: Row) -> str:
            vendor_us = row.vendor_us and round(row.vendor_us, 3)
            return json.dumps([*size, str(row.solution), round(row.time_us, 3), row.timing, vendor_us, row.use_vendor])

        grids = ",\n".join(
            f"  {json.dumps(key)}: [\n" + ",\n".join(f"   {line(*item)}" for item in sorted(grid.items())) + "\n  ]"
            for key, grid in sorted(self.grids.items())
            if grid
        )
        head = {"format": FORMAT, "stamp": self.stamp._asdict(), "columns": _COLUMNS}
        fields = "".join(f" {json.dumps(name)}: {json.dumps(value)},\n" for name, value in head.items())
        write_atomically(path, f'{{\n{fields} "types": {{\n{grids}\n }}\n}}\n')

    @staticmethod
    @without_collector()
    def read(path: str | os.PathLike[str]) -> Table:
        """Read and check a table.json, or the one in a folder."""
        file = Path(path, "table.json") if Path(path).is_dir() else Path(path)
        try:
            if file.stat().st_size > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
            return _parse(json.loads(file.read_bytes(), object_pairs_hook=_joined), file)
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}") from None
        except json.JSONDecodeError as error:
            raise InputError(f"{file}:{error.lineno}: this is no whole table: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}: {error}") from None


def _joined(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Tables that were merged as text can list a type twice."""
    joined: dict[str, Any] = {}
    for name, value in pairs:
        if name in joined and " -> " in name and type(value) is type(joined[name]) is list:
            joined[name] += value
        else:
            joined[name] = value
    return joined


def _parse(data: Any, file: Path) -> Table:
    if not isinstance(data, dict) or type(data.get("format")) is not int:
        raise ValueError("this is no tritongemm table: it has no format number")
    if data["format"] != FORMAT:
        raise ValueError(f"it has format {data['format']}, and tritongemm {VERSION} reads {FORMAT}; upgrade tritongemm")
    stamp, types = data.get("stamp"), data.get("types")
    if not isinstance(stamp, dict) or [type(stamp.get(name)) for name in Stamp._fields] != [str, int, str, str]:
        raise ValueError(f"its stamp must have {', '.join(Stamp._fields)}")
    if not isinstance(types, dict) or not all(isinstance(rows, list) for rows in types.values()):
        raise ValueError("its types must map each problem type to a list of rows")
    if data.get("columns", _COLUMNS) != _COLUMNS:
        raise ValueError(f"its columns must be {', '.join(_COLUMNS)}")
    table = Table(Stamp(*(stamp[name] for name in Stamp._fields)), path=file)
    for name, rows in types.items():
        key, parsed = type_from_key(name).key, [_parse_row(name, row) for row in rows]
        if key not in table.grids and len(grid := dict(parsed)) == len(parsed):
            table.grids[key] = grid  # nothing repeats, and this is quicker than adding each row
        else:
            for size, row in parsed:
                table.add(key, size, row)
    return table


def _parse_row(key: str, row: Any) -> tuple[Size, Row]:
    if type(row) is list and len(row) == 9:
        m, n, k, batch, solution, time_us, timing, vendor_us, use_vendor = row
        if (
            type(m) is type(n) is type(k) is type(batch) is int
            and 0 <= m | n | k | batch < 2**40
            and type(solution) is str
            and type(time_us) in (int, float)
            and 0 <= time_us < _MOST_US
            and timing in ("measured", "estimated")
            and (vendor_us is None or (type(vendor_us) in (int, float) and 0 <= vendor_us < _MOST_US))
            and type(use_vendor) is bool
        ):
            return (m, n, k, batch), Row(Solution.parse(solution), time_us, timing, vendor_us, use_vendor)
    raise ValueError(f"under {key!r}, the row {str(row)[:200]} is not [{', '.join(_COLUMNS)}]")
