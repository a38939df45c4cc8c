"""One way to run a problem."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Any

KERNELS = ("portable", "hopper", "thin", "narrow")
PREPARATIONS = ("none", "align", "fp16", "planes")


@dataclass(frozen=True, order=True)
class Solution:
    """A kernel and its launch choices. `block_m` and `waves_m` lie along torch's m, with or without `swap`."""

    kernel: str  # "portable" runs anywhere, the others on Hopper. "thin" and "narrow" are for a few rows
    block_m: int
    block_n: int
    block_k: int
    num_warps: int  # the warps that multiply
    num_stages: int
    split_k: int = 1
    stream_k: bool = False  # split only the tiles of the last, partial wave; kernels that use TMA always do so
    group_m: int = 8  # tile rows in a band of the tile order
    swap: bool = False  # compute the transposed product, so that b takes the instruction's M
    # "align": copy operands whose rows straddle cache lines. "fp16": TF32 as scaled fp16. "planes": fp32 as 3 of bf16
    prepare: str = "none"
    pingpong: bool = False  # the two consumers take alternate tiles, so that one stores while the other multiplies
    mfma: int = 0  # AMD: the matrix instruction's side, 16 or 32; 0 leaves it to the compiler
    waves_m: int = 0  # AMD: the wave grid is waves_m by num_warps / waves_m; 0 leaves it to the compiler
    kpack: int = 1  # AMD: instructions fed by one LDS read
    waves_per_eu: int = 0  # the waves on one SIMD, or scheduler, that the register allocator leaves room for

    def __str__(self) -> str:
        """Such as `portable 128x64x32 w4 s2 split_k=4 swap`. Options at their defaults are left out."""
        options = (
            name if value is True else f"{name}={value}"
            for name, default in _OPTIONS.items()
            if (value := getattr(self, name)) != default
        )
        tile = f"{self.block_m}x{self.block_n}x{self.block_k}"
        return " ".join([self.kernel, tile, f"w{self.num_warps}", f"s{self.num_stages}", *options])

    @staticmethod
    @cache
    def parse(text: str) -> Solution:
        """The inverse of `str`."""
        try:
            kernel, tile, warps, stages, *words = text.split()
            options: dict[str, Any] = {}
            for name, _, value in (word.partition("=") for word in words):
                kind = type(_OPTIONS[name])
                options[name] = {"": True}[value] if kind is bool else kind(value)
            block_m, block_n, block_k = map(int, tile.split("x"))
            num_warps, num_stages = int(warps.removeprefix("w")), int(stages.removeprefix("s"))
        except (KeyError, ValueError):
            raise ValueError(f"{text!r} is no solution; one reads 'portable 128x64x32 w4 s2 split_k=4'") from None
        return Solution(kernel, block_m, block_n, block_k, num_warps, num_stages, **options)

    @property
    def tile(self) -> tuple[int, int]:
        """The tile's rows and columns as the kernel sees them, after any swap."""
        return (self.block_n, self.block_m) if self.swap else (self.block_m, self.block_n)

    @property
    def uses_tma(self) -> bool:
        """Such a kernel is persistent, copies operands that TMA cannot read, and needs a K above 0."""
        return self.kernel in ("hopper", "narrow")

    @property
    def shares_k(self) -> bool:
        """Such a kernel is for a few rows: its warps lie along K, and its instruction is 8 rows wide."""
        return self.kernel in ("thin", "narrow")


_OPTIONS = {field.name: field.default for field in fields(Solution) if field.default is not MISSING}
