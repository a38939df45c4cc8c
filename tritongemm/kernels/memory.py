"""Reading and writing Views. `rows` has the shape (R, 1), and `columns` the shape (1, C)."""

import triton
import triton.language as tl

from tritongemm.kernels.numbers import decode, encode, round_to, round_to_tf32_on_hopper
from tritongemm.kernels.parameters import Operand, View, given


@triton.jit
def address(view: View, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    pointer, offsets = view.pointer, 0
    indices = (batch.to(tl.int64), rows, columns)
    for axis in tl.static_range(3):
        if given(view.strides[axis]):
            index = indices[axis]
            if given(view.tables) and given(view.tables[axis]):
                multiplier = tl.load(view.tables[axis] + batch)
                index = multiplier if axis == 0 else index * multiplier
            elif axis > 0 and given(view.blocks):
                index = index // view.blocks[axis - 1]
            if axis == 0:
                pointer += index * view.strides[0]
            else:
                offsets += index * view.strides[axis]  # in 32 bits where they fit, which halves a loop's registers
    return pointer + offsets


@triton.jit
def _inside(view: View, rows: tl.tensor, columns: tl.tensor, m: tl.tensor, n: tl.tensor) -> tl.tensor:
    if not given(view.strides[1]):
        inside = columns < n
    elif not given(view.strides[2]):
        inside = rows < m
    else:
        inside = (rows < m) & (columns < n)
    return inside


@triton.jit
def load_bits(
    view: View, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor, m: tl.tensor, n: tl.tensor
) -> tl.tensor:
    """Elements as they are stored, one to a place, and zero outside (m, n). A broadcast axis keeps its size of 1."""
    if not given(view.strides[1]) and not given(view.strides[2]) and not view.dtype.is_complex:
        stored = tl.load(address(view, batch, rows, columns))
    elif given(view.packed_axis):
        inside = _inside(view, rows, columns, m, n)
        index = rows if view.packed_axis == 1 else columns
        byte, shift = (
            index // 4 * (view.dtype.bits // 2) + index % 4 * view.dtype.bits // 8,
            index % 4 * view.dtype.bits % 8,
        )
        first = address(view, batch, byte, columns) if view.packed_axis == 1 else address(view, batch, rows, byte)
        stored = tl.load(first, inside, 0).to(tl.int32)
        if view.dtype.bits == 6:
            beyond = (
                address(view, batch, byte + 1, columns)
                if view.packed_axis == 1
                else address(view, batch, rows, byte + 1)
            )
            stored |= tl.load(beyond, inside & (shift > 2), 0).to(tl.int32) << 8
        stored = stored >> shift & (1 << view.dtype.bits) - 1
    elif view.dtype.is_complex:
        # Columns count real numbers: the even ones are real parts.
        pointer = address(view, batch, rows, columns >> 1) + (columns & 1)
        stored = tl.load(pointer, _inside(view, rows, columns, m, n), 0.0)
        if view.conjugate:
            stored = tl.where(columns & 1 == 1, -stored, stored)
    else:
        stored = tl.load(address(view, batch, rows, columns), _inside(view, rows, columns, m, n), 0.0)
    return stored


@triton.jit
def load(view: View, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor, m: tl.tensor, n: tl.tensor) -> tl.tensor:
    return decode(load_bits(view, batch, rows, columns, m, n), view.dtype)


@triton.jit
def load_operand(
    operand: Operand, batch: tl.tensor, rows: tl.tensor, ks: tl.tensor, m: tl.tensor, k: tl.tensor
) -> tl.tensor:
    """The values that the matrix unit is to multiply."""
    if operand.is_blocks:
        x = load(operand.view, batch, rows >> 1, ks ^ rows & 1, m >> 1, k)
        x = tl.where(~rows & ks & 1 == 1, -x, x)
    else:
        x = load(operand.view, batch, rows, ks, m, k)
    if given(operand.scale):
        # The zeros beyond the edge must stay zeros, even beside a scale of NaN.
        scaled = x.to(tl.float32) * load(operand.scale, batch, rows, ks, m, k).to(tl.float32)
        x = tl.where(ks < k, scaled, 0.0)
    if operand.rounds_natively:
        x = round_to_tf32_on_hopper(x)
    elif given(operand.rounding):
        x = round_to(x.to(tl.float32), operand.rounding)
    return x


@triton.jit
def store(
    view: View, x: tl.tensor, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor, m: tl.tensor, n: tl.tensor
) -> None:
    """Store values that `as_stored` has rounded."""
    if view.dtype.is_complex:
        pointer = address(view, batch, rows, columns >> 1) + (columns & 1)
    else:
        pointer = address(view, batch, rows, columns)
    tl.store(pointer, x, (rows < m) & (columns < n))


@triton.jit
def as_stored(view: View, x: tl.tensor) -> tl.tensor:
    return encode(x, view.dtype, view.pointer.dtype.element_ty)
