"""The macro tile and the waves that MatrixInstruction, ThreadTile and WorkGroup describe, in Tensile's axes."""

from __future__ import annotations

from typing import NamedTuple

from tritongemm.core.tiling import cdiv


class Infeasible(Exception):
    """A fork combination describes no kernel. The message is the reason."""


class Tile(NamedTuple):
    mt0: int
    mt1: int
    waves: int
    waves_1: int = 0  # the wave grid's extent along MT1; 0 with no matrix instruction


class TileParameters(NamedTuple):
    """Named as in Tensile, with its defaults."""

    MatrixInstruction: tuple[int, ...] = ()
    ThreadTile: tuple[int, ...] = (4, 4)
    WorkGroup: tuple[int, ...] = (16, 16, 1)
    MIWaveTile: tuple[int, ...] = ()
    MIWaveGroup: tuple[int, ...] = ()
    WavefrontSize: int = 64

    def __str__(self) -> str:
        """The parameters that decide the tile."""
        used = ["MatrixInstruction"] * bool(self.MatrixInstruction)
        if len(self.MatrixInstruction) != 9:
            used += ["MIWaveTile", "MIWaveGroup"] if self._has_wave_tile else ["ThreadTile", "WorkGroup"]
        return ", ".join(f"{name} {list(getattr(self, name))}" for name in used)

    @property
    def _has_wave_tile(self) -> bool:
        return bool(self.MatrixInstruction and self.MIWaveTile and self.MIWaveGroup)

    def tile(self) -> Tile:
        if not self.MatrixInstruction:
            (tt0, tt1), (wg0, wg1, wg2) = self.ThreadTile, self.WorkGroup
            return Tile(wg0 * tt0, wg1 * tt1, cdiv(wg0 * wg1 * wg2, self.WavefrontSize))
        m, n, _, blocks, *rest = self.MatrixInstruction
        blocks_m, t0, t1, w0, w1 = rest or self._wave_layout(m, n, blocks)
        if blocks % blocks_m:
            raise Infeasible(f"the instruction's {blocks} blocks cannot lie {blocks_m} along M")
        return Tile(m * blocks_m * t0 * w0, n * (blocks // blocks_m) * t1 * w1, w0 * w1, w1)

    def _wave_layout(self, m: int, n: int, blocks: int) -> tuple[int, ...]:
        """The five numbers that a four-element MatrixInstruction leaves to other parameters."""
        if self._has_wave_tile:
            return (1, *self.MIWaveTile, *self.MIWaveGroup)
        (tt0, tt1), (wg0, wg1, _) = self.ThreadTile, self.WorkGroup
        if wg0 * wg1 % self.WavefrontSize:
            raise Infeasible(f"the WorkGroup is no whole number of waves of {self.WavefrontSize}")
        if tt1 % n:
            raise Infeasible(f"ThreadTile's second number is no multiple of the instruction's {n}")
        waves, along_m = wg0 * wg1 // self.WavefrontSize, max(1, wg0 // m)
        blocks_m = min(along_m, blocks)
        w0 = min(along_m // blocks_m, waves)
        return blocks_m, tt0, tt1 // n, w0, waves // w0
