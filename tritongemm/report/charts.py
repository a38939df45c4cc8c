"""The geometry of the page's two charts. The template draws it as SVG, and escapes the text."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from math import ceil, floor, inf, log10
from typing import Any

import pandas as pd

from tritongemm.core import TARGETS, DType, Target

# Paul Tol's muted scheme, which colour-blind readers can tell apart. The last one is for all the rest.
COLOURS = ("#332288", "#cc6677", "#44aa99", "#ddcc77", "#88ccee", "#882255", "#117733", "#999933", "#aa4499", "#bbbbbb")
WIDTH, HEIGHT = 820, 340
MOST_CELLS = 14  # along an axis of a map
MOST_MAPS = 12


def colours(labels: Any) -> dict[str, str]:
    """The commonest labels get colours of their own."""
    ranked = (label for label, _ in Counter(labels).most_common())
    return {label: COLOURS[min(rank, len(COLOURS) - 1)] for rank, label in enumerate(ranked)}


def size_text(row: Any) -> str:
    if pd.isna(row.m):
        return ""
    return f"{row.m}×{row.n}×{row.k}" + (f", batch {row.batch}" if pd.notna(row.batch) and row.batch != 1 else "")


class _LogAxis:
    def __init__(self, values: list[float], start: float, end: float) -> None:
        self.low = floor(log10(min(values)))
        self.high, self.start, self.end = max(ceil(log10(max(values))), self.low + 1), start, end

    def __call__(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * (log10(value) - self.low) / (self.high - self.low), 1)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self(10.0**power), f"{10.0**power:,g}") for power in range(self.low, self.high + 1)]


def _operand_type(problem_type: str) -> str:
    """The wider operand's type, after any rounding. All the narrow float types count as fp8."""
    names = [word.partition("/")[0].rpartition(">")[2] for word in problem_type.split()[:2]]
    widest = max((dtype.real for dtype in DType if dtype.value in names), key=lambda dtype: dtype.bits, default=None)
    return "other" if widest is None else "fp8" if widest.bits <= 8 and not widest.is_integer else widest.value


def _peaks(target: Target | None, types: Any) -> dict[float, str]:
    """Each distinct peak rate, with the types that have it."""
    peaks = defaultdict(list)
    for name in types:
        if target and name != "other" and (rate := target.tflops.get(DType.parse(name))):
            peaks[rate].append(name)
    return {rate: ", ".join(names) for rate, names in peaks.items()}


def roofline(best: pd.DataFrame) -> dict[str, Any] | None:
    shown = best.assign(intensity=best["flops"] / best["bytes"])
    shown = shown[shown.intensity.between(0, inf, "neither") & shown.tflops.between(0, inf, "neither")]
    if shown.empty:
        return None
    rows: list[Any] = list(shown.itertuples())
    types = [_operand_type(row.problem_type) for row in rows]
    legend, target = colours(types), TARGETS.get(rows[0].target) if shown.target.nunique() == 1 else None
    peaks, bandwidth = _peaks(target, legend), target.memory_tbps if target else 1.0
    x = _LogAxis([*shown.intensity, *(2 * rate / bandwidth for rate in peaks)], 64, WIDTH - 150)
    y = _LogAxis([*shown.tflops, *peaks], HEIGHT - 44, 12)
    foot = max(10.0**x.low, 10.0**y.low / bandwidth)
    roofs: list[dict[str, Any]] = [
        {
            "points": f"{x(foot)},{y(foot * bandwidth)} {x(max(foot, rate / bandwidth))},{y(rate)} {x.end},{y(rate)}",
            "y": y(rate),
            "label": f"{names} {rate:,g}",
        }
        for rate, names in sorted(peaks.items(), reverse=True)
    ]
    label_y = -inf
    for roof in roofs:  # labels of close roofs would overlap
        roof["y"] = label_y = max(roof["y"], label_y + 12)
    points = [(x(row.intensity), y(row.tflops), legend[name], row) for row, name in zip(rows, types, strict=True)]
    return {"x": x, "y": y, "roofs": roofs, "points": points, "legend": legend, "width": WIDTH, "height": HEIGHT}


def _bins(sizes: Any) -> list[int]:
    """Where each of an axis's cells starts: one for each size, or for each run of sizes if there are many."""
    distinct = sorted(set(sizes))
    return distinct[:: ceil(len(distinct) / MOST_CELLS)]


def grid_maps(best: pd.DataFrame) -> dict[str, Any]:
    """For each problem type, cells of m by n, each shared out among the tiles that won there."""
    best = best.dropna(subset=["m", "n"])
    best = best.assign(tile=best.block_m.astype(str) + "×" + best.block_n.astype(str))
    legend, maps = colours(best.tile), []
    kinds = sorted(best.groupby(["problem_type", "timing"]), key=lambda item: -len(item[1]))
    for (name, timing), rows in kinds[:MOST_MAPS]:
        down, across = _bins(rows.m), _bins(rows.n)
        cells: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        for m, n, tile in zip(rows.m, rows.n, rows.tile, strict=True):
            cells[bisect_right(down, m) - 1, bisect_right(across, n) - 1][tile] += 1
        maps.append({"name": name, "timing": timing, "count": len(rows), "m": down, "n": across, "cells": dict(cells)})
    own = {tile: colour for tile, colour in legend.items() if colour != COLOURS[-1]}
    key = own | ({"other tiles": COLOURS[-1]} if len(own) < len(legend) else {})
    return {"maps": maps, "colours": legend, "legend": key, "left_out": max(0, len(kinds) - MOST_MAPS)}
