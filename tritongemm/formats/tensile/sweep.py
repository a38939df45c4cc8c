"""A group's fork parameters, as axes that are merged on the mapped parameters before their product is taken."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, product
from math import prod
from typing import Any

from tritongemm.formats import limits
from tritongemm.formats.document import Section, Value
from tritongemm.formats.tensile import names
from tritongemm.formats.values import choice, flag, integer, number, shown

Choice = tuple[tuple[str, Any], ...]  # the mapped parameters that one point of an axis sets

RETIRED = ("InitialSolutionParameters", "BenchmarkForkParameters", "JoinParameters", "BenchmarkJoinParameters")
# A later section overrides an earlier one. JoinParameters holds only names, and selects among results.
SECTIONS = (RETIRED[0], "BenchmarkCommonParameters", "ForkParameters", RETIRED[1], RETIRED[3])


def _numbers(value: object, name: str, lengths: tuple[int, ...]) -> tuple[int, ...]:
    if 0 in lengths and value == ["-1"]:
        return ()
    if not isinstance(value, list) or len(value) not in lengths:
        count = " or ".join(str(length) for length in lengths if length)
        raise ValueError(f"each value of {name} is a list of {count} numbers, not {shown(value)}")
    return tuple(integer(entry, f"each number of {name}", 1, 4096) for entry in value)


def _by_index(value: object, name: str) -> tuple[tuple[int, int], ...]:
    if not isinstance(value, dict):
        raise ValueError(f"each value of {name} is a mapping such as {{0: 128}}, not {shown(value)}")
    return tuple((integer(index, f"an index of {name}"), integer(limit, name, -1)) for index, limit in value.items())


def _depth(value: object, name: str) -> int:
    """Every negative DepthU is automatic."""
    if not (depth := integer(value, name, -1024, 1 << 16)):
        raise ValueError(f"{name} cannot be 0; -1 is automatic")
    return max(depth, -1)


def _scalar(value: object, name: str) -> float | None:
    return None if str(value).lower() == "false" else number(value, name)


MAPPED: dict[str, Callable[[Any, str], Any]] = {
    "MatrixInstruction": partial(_numbers, lengths=(0, 4, 9)),
    "WorkGroup": partial(_numbers, lengths=(3,)),
    **dict.fromkeys(("ThreadTile", "MIWaveTile", "MIWaveGroup"), partial(_numbers, lengths=(2,))),
    "WavefrontSize": partial(choice, options={"32": 32, "64": 64, "-1": 64}),
    "DepthU": _depth,
    "PrefetchGlobalRead": partial(integer, most=16),
    "1LDSBuffer": lambda value, name: integer(value, name, -1, 1) == 1,
    "GlobalSplitU": lambda value, name: max(integer(value, name, -1), 1),
    "StreamK": lambda value, name: integer(value, name) > 0,
    "TileProcessingStrategy": partial(choice, options={"none": False, "dataparallel": False, "streamk": True}),
    "WorkGroupMapping": lambda value, name: integer(value, name, -(2**31)) or 1,
    "LocalReadVectorWidth": partial(integer, least=-1),
    **dict.fromkeys(("MaxOccupancy", "MacroTileShapeMin", "MacroTileShapeMax"), partial(integer, least=1)),
    **{f"Assert{x}ElementMultiple": partial(integer, least=1) for x in ("Free0", "Free1", "Summation")},
    **{f"AssertSize{x}": _by_index for x in ("Equal", "GreaterThan", "LessThan", "Multiple")},
    **{f"AssertStride{x}Equal": _by_index for x in "ABCD"},
    **dict.fromkeys(("AssertAIGreaterThanEqual", "AssertAILessThanEqual"), number),
    **dict.fromkeys(("AssertAlphaValue", "AssertBetaValue"), _scalar),
    **dict.fromkeys(("AssertCEqualsD", "LdcEqualsLdd", "Fp16AltImpl"), flag),
}
_KNOWN = (*MAPPED, *names.NO_COUNTERPART)


@dataclass(frozen=True)
class Sweep:
    """Each axis counts how many of its values give each distinct choice. A later axis overrides an earlier one."""

    axes: tuple[Counter[Choice], ...]

    @property
    def combinations(self) -> int:
        return prod(axis.total() for axis in self.axes)

    @property
    def distinct(self) -> int:
        return prod(map(len, self.axes))

    def points(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Each setting of the mapped parameters, first axis fastest, and the combinations that it stands for."""
        for point in product(*(axis.items() for axis in reversed(self.axes))):
            choices, counts = zip(*reversed(point), strict=True)
            yield dict(chain.from_iterable(choices)), prod(counts)


def read_sweep(group: Section) -> Sweep:
    entries = [value for section in SECTIONS for value in entries_of(group[section])]
    # Old files also give sizes here, for benchmark steps that came before the final one.
    given = Section(group.parent, (*_KNOWN, "Groups", "ProblemSizes"), entries).refuse_strays("fork parameter")
    given.pop("ProblemSizes", None)
    groups = given.pop("Groups", None)
    axes = [
        Counter(_choice([value]) for value in (entry.items() if entry.is_list else filter(None, [entry])))
        for entry in given.values()
    ]
    for axis in groups.items() if groups else ():
        members = (Section(member, _KNOWN).refuse_strays("fork parameter") for member in axis.items())
        axes.append(Counter(_choice(list(member.values())) for member in members))
    combinations = 1
    for counts in axes:
        combinations *= counts.total() or 1
        limits.check(combinations, limits.COMBINATIONS, "fork combinations in one group", group.parent.place)
    unmapped: Counter[Choice] = Counter({(): prod(axis[()] for axis in axes if set(axis) == {()})})
    return Sweep((unmapped, *(axis for axis in axes if set(axis) - {()})))


def entries_of(section: Value) -> list[Value]:
    """The entries of a list of one-key mappings, or of a plain mapping."""
    return section.pairs() if section.is_mapping else [value for item in section.items() for value in item.pairs()]


def _choice(values: list[Value]) -> Choice:
    return tuple((value.name, value.read(MAPPED[value.name])) for value in values if value and value.name in MAPPED)
