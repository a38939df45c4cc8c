"""From a call's tensors to its Call: torch.matmul's broadcasting, brought down to one batch dimension."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from torch import Tensor

from tritongemm.core import DType
from tritongemm.core.tiling import cdiv
from tritongemm.runtime.arguments import Arguments, dtype_of
from tritongemm.runtime.call import Call
from tritongemm.runtime.checks import MAX_SIZE, check, out_type, roundings, tensors_of
from tritongemm.runtime.matrix import Matrix, Slot
from tritongemm.runtime.packed import Packed

LEAST_SCALE_BLOCK = 16
_NAMES = {"alpha": "alpha_vector", "offsets": "groups"}


class NeedsCopies(Exception):
    """The kernels cannot address the call's tensors as they are."""


class _Grid(NamedTuple):
    """A tensor's strides over (*batch, rows, columns)."""

    strides: list[int]
    sizes: tuple[int, int]
    blocks: tuple[int, int] | None = None


def describe(arguments: Arguments) -> Call:
    shape = check(arguments)
    a, b, extras = arguments.a, arguments.b, arguments.extras
    m, k, n = a.shape[-2] if a.ndim > 1 else 1, a.shape[-1], b.shape[-1] if b.ndim > 1 else 1
    batch = tuple(b.shape[:1]) if arguments.offsets is not None else shape[: len(shape) - (a.ndim > 1) - (b.ndim > 1)]
    tensors, rounding = tensors_of(arguments), roundings(arguments)
    if arguments.beta == 0 or arguments.c is None:
        tensors.pop("c", None), tensors.pop("scale_c", None)
    grids = _grids(arguments, tensors, shape, batch, (m, n, k))
    if _needs_values_copied(arguments, tensors, rounding):
        raise NeedsCopies

    count = prod(batch)
    if count > 1 and arguments.offsets is None and (folded := _fold_into_rows(grids, batch, m)):
        grids, batch, count, m = folded, (), 1, count * m
    if max(m, n * 2, k * 2, count) > MAX_SIZE if dtype_of(a.dtype).is_complex else max(m, n, k, count) > MAX_SIZE:
        raise ValueError(f"a has the shape {tuple(a.shape)} and b has {tuple(b.shape)}; no size may pass {MAX_SIZE}")
    matrices = {
        _NAMES.get(name, name): _matrix(name, tensors.get(name), grid, batch, out_type(arguments))
        for name, grid in grids.items()
    }
    alpha = number_product(arguments.alpha, arguments.scale_a, arguments.scale_b)
    source: Any = extras.bias_source if extras.bias_grad is not None else None
    return Call(
        matrices,
        shape,
        0 if alpha == 0 else k,
        rounding,
        alpha != 1,
        number_product(arguments.scale_out) != 1,
        arguments.activation,
        extras.gradient,
        source,
        None if arguments.offsets is None else "rows",
    )


def number_product(*factors: Any) -> Any:
    """The product of those factors that are numbers."""
    return prod([factor for factor in factors if factor is not None and not isinstance(factor, Tensor)])


def _needs_values_copied(arguments: Arguments, tensors: dict[str, Any], rounding: Sequence[DType | None]) -> bool:
    lazy = any(
        isinstance(x, Tensor) and (x.is_neg() or x._is_zerotensor() or (name == "out" and x.is_conj()))
        for name, x in tensors.items()
    )
    scattered = any(
        type(x) is Packed and x.data.stride(x.axis) != 1 and x.data.shape[x.axis] > 1 for x in tensors.values()
    )
    strided_offsets = arguments.offsets is not None and not arguments.offsets.is_contiguous()
    # A scale that comes before a rounding is read beside the operand, so it has to be in memory.
    early = [
        scale for scale, to in zip((arguments.scale_a, arguments.scale_b), rounding, strict=True) if scales_first(to)
    ]
    return lazy or scattered or strided_offsets or any(number_product(x) != 1 for x in early)


def scales_first(rounding: DType | None) -> bool:
    """Whether an operand's scale is applied before the operand is rounded."""
    return rounding not in (None, DType.TF32)


def _strides(name: str, x: Any, shape: Sequence[int], of: str) -> list[int]:
    """The strides of `x` when it is broadcast to `shape`."""
    if x.ndim > len(shape) or any(
        size not in (1, full) for size, full in zip(x.shape[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(f"{name} has the shape {tuple(x.shape)}, which does not broadcast to {of}, {tuple(shape)}")
    own = (x.data if isinstance(x, Packed) else x).stride()
    return [0] * (len(shape) - x.ndim) + [0 if size == 1 else step for size, step in zip(x.shape, own, strict=True)]


def _grids(
    arguments: Arguments, tensors: dict[str, Any], shape: tuple[int, ...], batch: tuple[int, ...], sizes: Sequence[int]
) -> dict[str, _Grid]:
    m, n, k = sizes
    a, b = arguments.a, arguments.b if arguments.b.ndim > 1 else arguments.b[:, None]

    def over_result(strides: list[int]) -> _Grid:
        """Put back the dimensions that a vector operand, or groups of rows, leave out of the result."""
        strides = strides + [0] * (arguments.b.ndim == 1)
        if a.ndim == 1:
            strides.insert(len(strides) - 1, 0)
        return _Grid([0] * (len(batch) + 2 - len(strides)) + strides, (m, n))

    grids = {
        "a": _Grid(_strides("a", a, (*batch, m, k), "the batch"), (m, k)),
        "b": _Grid(_strides("b", b, (*batch, k, n), "the batch"), (k, n)),
        "out": over_result([prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]),
    }
    for name, x in tensors.items():
        if name in ("scale_a", "scale_b"):
            grids[name] = _scale_grid(name, x, batch, grids[name[-1]].sizes)
        elif name in ("amax", "offsets") or (x.numel() == 1 if name in ("alpha", "scale_c", "scale_out") else False):
            grids[name] = _Grid([0] * (len(batch) + 2), (1, 1))
        elif name == "bias_grad":
            grids[name] = _Grid([*_strides(name, x, x.shape, "itself"), 0], (x.shape[-1], 1))
        elif name not in ("a", "b"):
            grouped = arguments.offsets is not None and x.ndim == 3
            grids[name] = over_result(_strides(name, x, (*batch, *shape) if grouped else shape, "the result's shape"))
    return grids


def scale_blocks(name: str, shape: Sequence[int], operand: tuple[int, int]) -> tuple[int, int]:
    """The rows and columns of the operand that one element of a scale covers: a power of two, or the whole axis."""
    blocks = []
    for axis, (count, size) in enumerate(zip((1, 1, *shape)[-2:], operand, strict=True)):
        per_scale = cdiv(size, count) if count else LEAST_SCALE_BLOCK
        block = max(size, 1) if count == 1 else 1 << max(per_scale - 1, 0).bit_length()
        along_k = axis == (name == "scale_a")
        if count != 1 and (cdiv(size, block) != count or (along_k and block < LEAST_SCALE_BLOCK)):
            forms = (
                "(M, 1) or blocks such as (M, K/128)" if name == "scale_a" else "(1, N) or blocks such as (K/128, N)"
            )
            raise ValueError(
                f"{name} has the shape {tuple(shape)}, which is no grid over {name[-1]}'s {operand}: give one value, "
                f"{forms}, whose sides are powers of two, and at least {LEAST_SCALE_BLOCK} along K"
            )
        blocks.append(block)
    return blocks[0], blocks[1]


def _scale_grid(name: str, scale: Tensor, batch: tuple[int, ...], operand: tuple[int, int]) -> _Grid:
    if scale.numel() == 1:
        return _Grid([0] * (len(batch) + 2), operand)
    counts = (1, 1, *scale.shape)[-2:]
    blocks = scale_blocks(name, scale.shape, operand)
    rows, columns = (1 if count == 1 else block for count, block in zip(counts, blocks, strict=True))
    return _Grid(_strides(name, scale, (*batch, *counts), "the batch"), operand, (rows, columns))


def _collapse(sizes: Sequence[int], strides: Sequence[int]) -> int | None:
    """The one stride that walks all these dimensions, if there is one."""
    walked = [(size, stride) for size, stride in zip(sizes, strides, strict=True) if size > 1]
    if 0 in sizes or all(outer == size * inner for (_, outer), (size, inner) in zip(walked, walked[1:], strict=False)):
        return walked[-1][1] if walked else 0
    return None


def _fold_into_rows(grids: dict[str, _Grid], batch: tuple[int, ...], m: int) -> dict[str, _Grid] | None:
    """Make one tall product of a batch that shares its b, as in F.linear."""
    folded = {}
    for name, (strides, sizes, blocks) in grids.items():
        if name in ("b", "scale_b"):
            rows = None if any(strides[:-2]) else strides[-2]
        else:
            rows, sizes = _collapse((*batch, m), strides[:-1]), (prod(batch) * m, sizes[1])
        if rows is None or name == "bias_grad" or (name == "scale_a" and blocks and blocks[0] > 1):
            return None
        folded[name] = _Grid([rows, strides[-1]], sizes, blocks)
    return folded


def _matrix(name: str, x: Any, grid: _Grid, batch: tuple[int, ...], out: DType) -> Matrix:
    between = _collapse(batch, grid.strides[:-2])
    if between is None:
        raise NeedsCopies
    (rows, columns), (down, across) = grid.sizes, grid.strides[-2:]
    if name in ("a", "b", "out"):
        # The stride of a single row or column is free. These choices give vectors the kernels of matrices.
        if columns == 1 and (name == "out" or down != 1):
            across = 1
        if rows == 1:
            down = cdiv(columns, 16) * 16 if across == 1 else 1
        elif columns == 1 and across != 1:
            across = cdiv(rows, 16) * 16
    data = x.data if isinstance(x, Packed) else x
    address = 0 if x is None else data.storage_offset() * data.element_size() if data.is_meta else data.data_ptr()
    return Matrix(
        Slot[_NAMES.get(name, name).upper()],
        out if x is None else dtype_of(x.dtype),
        (prod(batch), rows, columns),
        (between, down, across),
        misalignment=int(address) % 16,
        blocks=grid.blocks,
        packed_axis=x.axis + 3 if isinstance(x, Packed) else None,
        conjugate=x is not None and data.is_conj(),
    )
