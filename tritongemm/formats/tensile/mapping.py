"""Fork combinations onto solutions of the portable kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from tritongemm.core import ProblemType, Solution, Target
from tritongemm.core.arithmetic import instruction_k, is_microscaled, math_type
from tritongemm.core.tiling import cdiv
from tritongemm.formats.tensile import asserts
from tritongemm.formats.tensile.nearest import nearest
from tritongemm.formats.tensile.sweep import Sweep
from tritongemm.formats.tensile.tiles import Infeasible, TileParameters
from tritongemm.formats.workload import Condition, Fork, Rejected, Settings
from tritongemm.selection.legality import MAX_SPLIT, least_block_k, rejection

STREAM_K_SPLIT = 4  # the parts of each tile in the last wave, where GlobalSplitU gives no number
_AUTOMATIC_STEP_BITS = 512  # of each row, in a K step
_MAX_BAND = 1024
_SIMDS_PER_CU = 4
_MAX_WAVES_PER_EU = 8


@dataclass
class _Merged:
    """The combinations that gave one solution."""

    combinations: int = 0
    asked: dict[str, None] = field(default_factory=dict)
    differences: Counter[str] = field(default_factory=Counter)
    eligibility: dict[tuple[Condition, ...], None] = field(default_factory=dict)

    def fork(self, solution: Solution) -> Fork:
        asked = [*self.asked][:3] + [f"and {len(self.asked) - 3} more"] * (len(self.asked) > 3)
        differences = (
            text if count == self.combinations else f"{text} (in {count} of {self.combinations} combinations)"
            for text, count in self.differences.items()
        )
        eligibility = ((),) if () in self.eligibility else tuple(self.eligibility)
        return Fork(solution, "; ".join(asked), self.combinations, "; ".join(differences), eligibility)


def map_forks(
    sweep: Sweep, kind: ProblemType, target: Target, settings: Settings, batched: bool, k_per_element: int
) -> tuple[tuple[Fork, ...], tuple[Rejected, ...]]:
    merged: defaultdict[Solution, _Merged] = defaultdict(_Merged)
    rejected: Counter[tuple[str, str]] = Counter()
    for point, count in sweep.points():
        tiling = TileParameters(**{name: point[name] for name in TileParameters._fields if name in point})
        depth = point.get("DepthU", -1)
        try:
            _check_filters(point, tiling)
            asserts.check_settings(point, settings)
            conditions = tuple(asserts.conditions(point, batched, k_per_element))
            stages = min(point.get("PrefetchGlobalRead", 1) + 1, 2 if point.get("1LDSBuffer") else 17)
            loop = (depth * k_per_element, stages, point.get("LocalReadVectorWidth", -1))
            solution, differences = _scheduled(point, *_tiled(kind, tiling, *loop, target), target)
        except Infeasible as reason:
            rejected[_asked(tiling, depth), str(reason)] += count
            continue
        entry = merged[solution]
        entry.combinations += count
        entry.asked[_asked(tiling, depth)] = entry.eligibility[conditions] = None
        for difference in differences:
            entry.differences[difference] += count
    forks = tuple(entry.fork(solution) for solution, entry in merged.items())
    return forks, tuple(Rejected(asked, reason, count) for (asked, reason), count in rejected.items())


@lru_cache(maxsize=1 << 12)
def _asked(tiling: TileParameters, depth: int) -> str:
    return f"{tiling}, DepthU {depth}"


def _check_filters(point: Mapping[str, Any], tiling: TileParameters) -> None:
    if point.get("Fp16AltImpl"):
        raise Infeasible("Fp16AltImpl is not supported")
    if "MacroTileShapeMin" in point or "MacroTileShapeMax" in point:
        short, long = sorted(tiling.tile()[:2])
        if not point.get("MacroTileShapeMin", 1) <= long // short <= point.get("MacroTileShapeMax", long):
            raise Infeasible("the tile's aspect is outside MacroTileShapeMin and MacroTileShapeMax")


@lru_cache(maxsize=1 << 14)
def _tiled(
    kind: ProblemType, tiling: TileParameters, depth: int, stages: int, read_width: int, target: Target
) -> tuple[Solution, tuple[str, ...]]:
    """The tile, waves and K loop, with how they differ from what was asked. MT0 lies along torch's n."""
    tile = tiling.tile()
    asked = Solution("portable", tile.mt1, tile.mt0, depth, tile.waves, stages)
    if tiling.MatrixInstruction and target.mfma_sides:
        m, n, k, blocks = tiling.MatrixInstruction[:4]
        side = min(target.mfma_sides, key=lambda side: abs(side - min(m, n)))
        kpack = 2 if read_width * tiling.WavefrontSize >= 2 * m * k * blocks and not target.microscaling else 1
        asked = replace(asked, mfma=side, waves_m=tile.waves_1, kpack=kpack)
    if depth < 0:
        asked = replace(asked, block_k=_AUTOMATIC_STEP_BITS // math_type(kind, target).bits)
    if not (solution := nearest(kind, asked, target)):
        raise Infeasible(rejection(kind, asked, target))
    if depth < 0:
        asked = replace(asked, block_k=solution.block_k)
    return solution, (*_instruction_differences(kind, tiling, solution, target), *_differences(asked, solution))


def _instruction_differences(
    kind: ProblemType, tiling: TileParameters, solution: Solution, target: Target
) -> Iterator[str]:
    if tiling.WorkGroup[2] > 1:
        yield "K is not split inside the workgroup"
    if tiling.MatrixInstruction and not (side := solution.mfma):
        yield f"on {target.name} the compiler chooses the matrix instruction and the wave grid"
    elif tiling.MatrixInstruction:
        m, n, k, blocks = tiling.MatrixInstruction[:4]
        depth = instruction_k(math_type(kind, target), side, target)
        depth = least_block_k(kind, side, 1, target) if is_microscaled(kind, target) else depth
        if (m, n, k, blocks) != (side, side, depth, 1):
            yield f"instruction {m}x{n}x{k}{f'x{blocks}' * (blocks > 1)} becomes {side}x{side}x{depth}"


def _differences(asked: Solution, solution: Solution) -> Iterator[str]:
    """In Tensile's axes, as the file has them."""

    def described(each: Solution) -> dict[str, object]:
        grid = f"{each.num_warps // each.waves_m}x{each.waves_m}" if each.waves_m else each.num_warps
        tile = f"{each.block_n}x{each.block_m}"
        return {"tile": tile, "waves": grid, "DepthU": each.block_k, "stages": each.num_stages, "kpack": each.kpack}

    for (name, before), after in zip(described(asked).items(), described(solution).values(), strict=True):
        if before != after:
            yield f"{name} {before} becomes {after}"


def _scheduled(
    point: Mapping[str, Any], solution: Solution, differences: tuple[str, ...], target: Target
) -> tuple[Solution, tuple[str, ...]]:
    """Add the split of K, the tile order and the occupancy, which are legal with any tile."""
    split, band = point.get("GlobalSplitU", 1), point.get("WorkGroupMapping", 8)
    stream_k = point.get("TileProcessingStrategy", point.get("StreamK", False))
    split_k = STREAM_K_SPLIT if stream_k and split == 1 else min(split, MAX_SPLIT)
    group_m = min(abs(band), _MAX_BAND)
    if split > MAX_SPLIT:
        differences += (f"GlobalSplitU {split} becomes {split_k}",)
    if group_m != band:
        differences += (f"WorkGroupMapping {band} becomes {group_m}",)
    if stream_k:
        differences += (f"StreamK splits the tiles of the last wave {split_k} ways",)
    waves = cdiv(point.get("MaxOccupancy", 0) * solution.num_warps, _SIMDS_PER_CU)
    waves_per_eu = waves if target.is_amd and waves < _MAX_WAVES_PER_EU else 0
    scheduled = replace(solution, split_k=split_k, stream_k=stream_k, group_m=group_m, waves_per_eu=waves_per_eu)
    return scheduled, differences
