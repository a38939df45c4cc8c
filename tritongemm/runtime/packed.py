"""Matrices whose elements are narrower than a byte."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from tritongemm.core import DType


@dataclass(frozen=True, eq=False)
class Packed:
    """fp6 or fp4 values, as a little-endian bit stream along `axis` (-1 or -2) of a uint8 tensor."""

    data: torch.Tensor
    dtype: DType
    axis: int = -1

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", DType.parse(self.dtype))
        if not self.dtype.is_packed or self.data.dtype != torch.uint8:
            raise TypeError(f"Packed takes uint8 data of fp6, bf6 or fp4, not {self.data.dtype} data of {self.dtype}")
        if self.data.ndim < 2 or self.axis not in (-1, -2):
            raise ValueError(f"Packed takes a matrix and axis -1 or -2, not {tuple(self.data.shape)} and {self.axis}")
        if self.data.shape[self.axis] * 8 % self.dtype.bits:
            raise ValueError(f"{self.data.shape[self.axis]} bytes are no whole number of {self.dtype} values")

    @property
    def shape(self) -> torch.Size:
        sizes = list(self.data.shape)
        sizes[self.axis] = sizes[self.axis] * 8 // self.dtype.bits
        return torch.Size(sizes)

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def mT(self) -> Packed:
        return Packed(self.data.mT, self.dtype, -3 - self.axis)

    T = mT

    def to(self, device: torch.device | str) -> Packed:
        return Packed(self.data.to(device), self.dtype, self.axis)


def as_operand(x: torch.Tensor | Packed) -> torch.Tensor | Packed:
    """Wrap torch's own float4 tensors, which hold two values a byte along their contiguous axis."""
    if isinstance(x, torch.Tensor) and x.dtype == torch.float4_e2m1fn_x2:
        return Packed(x.view(torch.uint8), DType.E2M1, -1 if x.ndim < 2 or x.stride(-1) == 1 else -2)
    return x
