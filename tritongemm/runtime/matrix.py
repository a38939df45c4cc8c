"""A tensor as a plan knows it: where its elements lie, but not at which address."""

from __future__ import annotations

from enum import IntEnum
from math import gcd
from typing import NamedTuple

from tritongemm.core import DType, Storage


class Slot(IntEnum):
    """The places in the list of addresses and numbers that change from one call of a plan to the next."""

    A, B, OUT, SCRATCH, COUNTERS = range(5)
    C, ALPHA_VECTOR, BIAS, SCALE_A, SCALE_B, SCALE_OUT, SCALE_C, AUX, AMAX, BIAS_GRAD, GROUPS = range(5, 16)
    ALPHA, ALPHA_IMAGINARY, BETA, BETA_IMAGINARY, GAMMA, P, Q = range(16, 23)


class Matrix(NamedTuple):
    slot: Slot
    dtype: DType
    shape: tuple[int, int, int]  # batch, rows, columns; for a list, what divides all of its members' sizes
    strides: tuple[int, int, int]  # in elements, or in bytes if packed; 0 where broadcast
    offset: int = 0  # bytes past the slot's address
    misalignment: int = 0  # the slot's address modulo 16
    blocks: tuple[int, int] | None = None  # for a scale: the rows and columns that share an element
    packed_axis: int | None = None
    conjugate: bool = False
    # For a member of a list: per stride, None or where the members' multipliers of it start in the GROUPS table.
    tables: tuple[int | None, int | None, int | None] | None = None

    @property
    def T(self) -> Matrix:
        (batch, rows, columns), (between, down, across) = self.shape, self.strides
        return self._replace(
            shape=(batch, columns, rows),
            strides=(between, across, down),
            blocks=self.blocks and (self.blocks[1], self.blocks[0]),
            packed_axis=self.packed_axis and 3 - self.packed_axis,
            tables=self.tables and (self.tables[0], self.tables[2], self.tables[1]),
        )

    @property
    def item_bytes(self) -> int:
        return max(1, self.dtype.bits // 8)

    @property
    def contiguous_axis(self) -> int | None:
        return next(
            (axis for axis in (2, 1) if self.strides[axis] == 1 and not (self.tables and self.tables[axis])), None
        )

    @property
    def alignment(self) -> int:
        """The bytes, up to 16, that every contiguous run starts on a multiple of."""
        inner = self.contiguous_axis
        jumps = [stride * self.item_bytes for axis, stride in enumerate(self.strides) if axis != inner]
        return gcd(16, self.misalignment + self.offset, *jumps)

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        return (
            1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        ) * self.item_bytes

    @property
    def storage(self) -> Storage:
        inner = self.contiguous_axis
        if inner is None:
            return Storage(offset=1)  # with no contiguous axis, it is as slow to read as a misaligned matrix
        per_item = 8 * self.item_bytes
        leading, between = (
            stride * per_item // self.dtype.bits for stride in (self.strides[3 - inner], self.strides[0])
        )
        return Storage(
            0 if leading == self.shape[inner] else leading,
            self.misalignment * 8 // self.dtype.bits,
            0 if between == leading * self.shape[3 - inner] else between,
        )
