"""The Assert* fork parameters, which limit the problems that a fork may serve."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tritongemm.formats.tensile.tiles import Infeasible
from tritongemm.formats.workload import Condition, Settings

_MULTIPLES = {
    "AssertFree0ElementMultiple": "M",
    "AssertFree1ElementMultiple": "N",
    "AssertSummationElementMultiple": "K",
}
_INTENSITIES = {"AssertAIGreaterThanEqual": "at least", "AssertAILessThanEqual": "at most"}
_SIZES = {  # the relation, and what makes a strict bound inclusive
    "AssertSizeEqual": ("equal to", 0),
    "AssertSizeMultiple": ("a multiple of", 0),
    "AssertSizeGreaterThan": ("at least", 1),
    "AssertSizeLessThan": ("at most", -1),
}
_STRIDES = {f"AssertStride{x.upper()}Equal": ("the element stride", f"ld{x}", f"stride_{x}") for x in "abcd"}


def check_settings(point: Mapping[str, Any], settings: Settings) -> None:
    """The limits that no size can meet, since they concern the whole run."""
    for name, value in (("AssertAlphaValue", settings.alpha), ("AssertBetaValue", settings.beta)):
        if point.get(name) not in (None, value):
            raise Infeasible(f"{name} is {point[name]:g}, and the run uses {value:g}")
    if point.get("AssertCEqualsD") and not settings.c_is_out:
        raise Infeasible("AssertCEqualsD needs the global parameter CEqualD")


def conditions(point: Mapping[str, Any], batched: bool, k_per_element: int) -> Iterator[Condition]:
    def of_size(name: str, size: str, relation: str, value: int) -> Condition:
        return Condition(name, size, relation, value * (k_per_element if size == "K" else 1))

    for name, value in point.items():
        if name in _MULTIPLES and value > 1:
            yield of_size(name, _MULTIPLES[name], "a multiple of", value)
        elif name in _INTENSITIES and value >= 0:
            yield Condition(name, "flops per byte", _INTENSITIES[name], value)
        elif name == "LdcEqualsLdd" and value:
            yield Condition(name, "ldc - ldd", "equal to", 0)
        elif name in _SIZES:
            relation, shift = _SIZES[name]
            for size, limit in _indexed(name, value, ("M", "N", "batch", "K") if batched else ("M", "N", "K")):
                if limit or relation != "a multiple of":
                    yield of_size(name, size, relation, limit + shift)
        elif name in _STRIDES:
            for stride, limit in _indexed(name, value, _STRIDES[name]):
                yield Condition(name, stride, "equal to", limit)


def _indexed(name: str, limits: tuple[tuple[int, int], ...], quantities: tuple[str, ...]) -> list[tuple[str, int]]:
    """A limit of -1 is no limit."""
    if strays := [index for index, _ in limits if index >= len(quantities)]:
        raise Infeasible(f"{name} names index {strays[0]}, which the problem does not have")
    return [(quantities[index], limit) for index, limit in limits if limit != -1]
