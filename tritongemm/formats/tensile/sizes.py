"""ProblemSizes: Exact and Range entries, in Tensile's order of M, N, batch, K, ldd, ldc, lda, ldb."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod

from tritongemm.formats import limits
from tritongemm.formats.blas import Size
from tritongemm.formats.document import Section, Value
from tritongemm.formats.findings import Findings
from tritongemm.formats.values import Unsupported, integer, shown

_LEADING = ("ldd", "ldc", "lda", "ldb")


def read_sizes(entries: list[Value], batched: bool, found: Findings) -> list[Size]:
    """The sizes, with ranges before exacts. A bad entry is recorded and the others are kept."""
    names = ("M", "N", "batch", "K", *_LEADING) if batched else ("M", "N", "K", *_LEADING)
    ranges: list[Size] = []
    exacts: list[Size] = []
    for entry in entries:
        with found.attempt(entry.place):
            given = Section(entry, ("Exact", "Range", "MinStride")).refuse_strays("kind of size")
            if "Range" in given:
                ranges += _range(given["Range"], names, len(ranges))
            if "Exact" in given:
                exact = given["Exact"]
                exacts.append(_strided(exact, names) if exact.is_mapping else _exact(exact, names))
    return ranges + exacts


def _bounded(value: object, name: str) -> int:
    """K may be 0, which leaves beta * C. A leading dimension of 0 or -1 is the least."""
    return integer(value, name, -1 if name in _LEADING else 0 if name == "K" else 1, limits.SIZE)


def _size(numbers: Sequence[int], names: Sequence[str]) -> Size:
    given = dict(zip(names, numbers, strict=False))
    return Size(given["M"], given["N"], given.get("batch", 1), given["K"], tuple(given.get(x, 0) for x in _LEADING))


def _exact(value: Value, names: Sequence[str]) -> Size:
    numbers, sizes = value.plain(), names[:-4]
    if not value.is_list or len(numbers) not in (len(sizes), len(names)):
        raise value.error(
            f"with Batched: {'batch' in names}, Exact is [{', '.join(sizes)}], "
            f"and may go on with {', '.join(_LEADING)}; found {shown(numbers)}"
        )
    return _size([_bounded(number, name) for number, name in zip(numbers, names, strict=False)], names)


def _strided(value: Value, names: Sequence[str]) -> Size:
    """The form that gives each tensor's strides, where -1 is the default."""
    given = Section(value, ("sizes", "count", *(f"strides{x}" for x in "DCAB"))).refuse_strays("key of Exact")
    size = _exact(given["sizes"], names)
    strides = [[*(item.read(integer, -1) for item in given[f"strides{x}"].items()), -1, -1, -1] for x in "DCAB"]
    if any(abs(each[0]) != 1 for each in strides):
        raise Unsupported("an element stride other than 1")
    if any(0 in each for each in strides):
        raise Unsupported("a stride of 0")
    leading = tuple(max(each[1], least) for each, least in zip(strides, size.leading, strict=True))
    return size._replace(leading=leading, strides=tuple(each[2] for each in strides))


def _range(value: Value, names: Sequence[str], sizes_so_far: int) -> list[Size]:
    entries = value.items()
    if not 1 <= len(entries) <= len(names) or None in value.plain():
        raise value.error(f"a Range has up to {len(names)} entries, for {', '.join(names)}, and none may be empty")
    axes = {i: _steps(entry.plain(), names[i]) for i, entry in enumerate(entries) if entry.is_list}
    sources = [i if i in axes else entry.read(integer) for i, entry in enumerate(entries)]
    sources += [0] * (len(names) - 4 - len(sources))
    for name, source in zip(names, sources, strict=False):
        if source not in axes:
            raise value.error(f"a bare {source} for {name} copies a position that has no range; a size is [{source}]")
        _bounded(axes[source][0], name)
    count = sizes_so_far + prod(map(len, axes.values()))
    limits.check(count, limits.PROBLEMS, "sizes in the ranges of a group", value.place)
    order = sorted(axes, reverse=True)  # M varies fastest
    picks = [order.index(source) for source in sources]
    return [_size([point[i] for i in picks], names) for point in product(*(axes[i] for i in order))]


def _steps(entry: list[object], name: str) -> Sequence[int]:
    """[first], [first, last], [first, step, last] or [first, step, growth, last]."""
    if not 1 <= len(entry) <= 4:
        raise ValueError(f"the range of {name} has 1 to 4 numbers, not {len(entry)}")
    first, last = _bounded(entry[0], name), _bounded(entry[-1], name)
    step = integer(entry[1], f"the step of {name}") if len(entry) > 2 else first
    growth = integer(entry[2], f"the growth of {name}") if len(entry) > 3 else 0
    if last < first:
        raise ValueError(f"the range of {name} starts at {first} and ends at {last}, so it is empty")
    if last == first:
        return [first]
    if step <= 0 and not growth:
        raise ValueError(f"the range of {name} never reaches {last} with a step of {step}")
    if not growth:
        return range(first, last + 1, step)
    values = []
    while first <= last:
        values.append(first)
        first, step = first + step, step + growth
    return values
