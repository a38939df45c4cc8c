"""A problem's tensors, filled, each between guard bands."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

import torch
from torch import Tensor

from tritongemm.core import DType, Problem
from tritongemm.formats.workload import Fills, Init, Settings
from tritongemm.runtime.arguments import Arguments, dtype_of
from tritongemm.runtime.blank import blank_arguments
from tritongemm.runtime.checks import tensors_of
from tritongemm.runtime.elements import cast, pack
from tritongemm.runtime.lists import members_of
from tritongemm.runtime.packed import Packed

GUARD_BYTES = 4096
_DEFAULTS = Settings()
_CONSTANTS = {Init.ZERO: 0, Init.ONE: 1, Init.TWO: 2, Init.MINUS_ONE: -1, Init.NAN: torch.nan, Init.INF: torch.inf}
_WAVES = {Init.SIN: torch.sin, Init.COS: torch.cos, Init.ABS_SIN: torch.sin, Init.ABS_COS: torch.cos}


class Data:
    """`arguments` for a problem: random normal values, or with `fills` those that a Tensile file asks for.

    All that is not an input's value is poison, NaN where the type has one: the outputs, the gaps between rows, and a
    band at each end of every tensor. So a stray read spoils the result, and `stray_write` finds the rest.
    """

    def __init__(
        self,
        problem: Problem,
        device: torch.device | str,
        settings: Settings = _DEFAULTS,
        fills: Fills | None = None,
        seed: int = 0,
    ) -> None:
        self.problem, self.device, self.is_normal = problem, torch.device(device), fills is None
        self._random = torch.Generator(self.device).manual_seed((settings.seed + seed) % 2**63)
        self._buffers: dict[int, Tensor] = {}
        self.arguments = blank_arguments(problem, self._allocate, **numbers_of(problem, settings))
        for name, x in self._tensors(written=False):
            if name == "offsets":
                x.copy_(self._group_ends())
            elif fills is None:
                self._fill_normal(name, x)
            else:
                self._fill(x, _mode(fills, name, dtype_of(x.dtype)))
        self._in_place: list[tuple[Tensor, Tensor]] = []
        if settings.c_is_out and problem.type.epilogue.c:
            self._in_place = [(member.out, member.c) for member in self.members]
            self.arguments = self.arguments._replace(c=self.arguments.out)
            self.reset()

    @property
    def members(self) -> list[Arguments]:
        """The calls of a list, or the one call."""
        return members_of(self.arguments) if self.problem.members else [self.arguments]

    def reset(self) -> None:
        """Poison the outputs again. One that is also c gets c's values."""
        for _, x in self._tensors(written=True):
            self._buffer_of(x).fill_(_poison(x.dtype))
        for out, c in self._in_place:
            out.copy_(c)

    def stray_write(self) -> str | None:
        """The name of an output whose gaps or bands were written, or None."""
        for name, x in self._tensors(written=True):
            changed, size = self._buffer_of(x) != _poison(x.dtype), x.element_size()
            strides = [stride * size for stride in x.stride()]
            changed.as_strided((*x.shape, size), (*strides, 1), x.storage_offset() * size).fill_(False)
            if changed.any():
                return name
        return None

    def _allocate(self, _: str, count: int, dtype: torch.dtype) -> Tensor:
        size = count * dtype.itemsize + 2 * GUARD_BYTES
        buffer = torch.full((size,), _poison(dtype), dtype=torch.uint8, device=self.device)
        self._buffers[buffer.data_ptr()] = buffer
        return buffer[GUARD_BYTES:-GUARD_BYTES].view(dtype)

    def _buffer_of(self, x: Tensor) -> Tensor:
        return self._buffers[x.untyped_storage().data_ptr()]

    def _tensors(self, written: bool) -> Iterator[tuple[str, Any]]:
        outputs = ("out", "amax", "bias_grad", None if self.problem.type.epilogue.gradient else "aux")
        for member in self.members:
            yield from ((name, x) for name, x in tensors_of(member).items() if (name in outputs) == written)

    def _uniform(self, shape: tuple[int, ...]) -> Tensor:
        return torch.rand(shape, generator=self._random, device=self.device)

    def _integers(self, low: int, high: int, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(low, high + 1, shape, generator=self._random, device=self.device)

    def _group_ends(self) -> Tensor:
        """Groups within a factor of three of each other, which together take every row."""
        shares = (self._uniform((self.problem.batch,)).double() + 0.5).cumsum(0)
        return (shares / shares[-1] * self.problem.m).round()

    def _fill_normal(self, name: str, x: Any) -> None:
        dtype, x = dtype_of(x.dtype), _in_memory_order(x)
        if dtype.is_packed:
            x.data.random_(generator=self._random)
        elif dtype is DType.E8M0:
            x.view(torch.uint8).random_(125, 129, generator=self._random)
        elif name.startswith("scale_"):
            x.copy_(self._uniform(x.shape) + 0.5)
        elif dtype.is_integer:
            reach = 127 if self.problem.type.out.largest > 2**30 else 2
            x.random_(-reach, reach + 1, generator=self._random)
        else:
            # Sums near 1 keep activations and narrow outputs away from their flat ends, where errors hide.
            spread = max(self.problem.k, 1) ** -0.25 if name in ("a", "b") else 1.0
            if dtype.is_fp8:
                x.copy_(torch.empty_like(x, dtype=torch.float32).normal_(0, spread, generator=self._random))
            else:
                (x.conj() if x.is_conj() else x).normal_(0, spread, generator=self._random)

    def _fill(self, x: Any, mode: Init) -> None:
        dtype, x = dtype_of(x.dtype), _in_memory_order(x)
        values = self._values(mode, dtype, tuple(x.shape)).double().expand(x.shape)
        if dtype.is_packed:
            x.data.copy_(pack(values, dtype).data)
        elif dtype is DType.E8M0:
            x.view(torch.uint8).copy_((values.abs().log2().round() + 127).clamp(0, 254).nan_to_num(255))
        elif dtype.is_complex and mode not in _CONSTANTS:
            x.copy_(torch.complex(values, self._values(mode, dtype, tuple(x.shape)).double().expand(x.shape)))
        else:
            x.copy_(cast(values, dtype))

    def _values(self, mode: Init, dtype: DType, shape: tuple[int, ...]) -> Tensor:
        """A mode's values, in a shape that broadcasts. The last axis is the contiguous one."""
        if mode is Init.RANDOM_INTEGERS:
            reach = {DType.FP32: 100, DType.FP64: 1000}.get(dtype.real, 3)
            return self._integers(-reach, reach, shape)
        if mode is Init.RANDOM_UNIFORM:
            return (2 * self._uniform(shape) - 1) * (128 if dtype.is_integer else 1)
        if mode is Init.RANDOM_NARROW:
            signs = 2 * self._integers(0, 1, shape) - 1
            return signs * (1 + self._uniform(shape)) * 2.0 ** self._integers(-3, 0, shape)
        least = 1 if dtype.is_integer else 2.0 ** (1 - dtype.bias - dtype.mantissa)
        extremes = {Init.LARGEST: dtype.largest, Init.LEAST_SUBNORMAL: least}
        constants = _CONSTANTS | extremes | {Init.GREATEST_SUBNORMAL: least * (2**dtype.mantissa - 1)}
        if mode in constants:
            return torch.tensor(constants[mode], dtype=torch.float64, device=self.device)
        index = torch.arange(prod(shape), dtype=torch.float64, device=self.device).reshape(shape)
        if mode in _WAVES:
            return _WAVES[mode](index).abs() if mode in (Init.ABS_SIN, Init.ABS_COS) else _WAVES[mode](index)
        rows, columns = (1, *shape)[-2:]
        row, column = index // columns % rows, index % columns
        return {Init.SERIAL_CONTIGUOUS: column, Init.SERIAL_STRIDED: row, Init.IDENTITY: row == column}.get(mode, index)


def numbers_of(problem: Problem, settings: Settings) -> dict[str, Any]:
    """The arguments that are no tensors."""
    activation_args = settings.arguments_of(problem.type.epilogue.activation)
    return {"alpha": settings.alpha, "beta": settings.beta, "activation_args": activation_args}


def _poison(dtype: torch.dtype) -> int:
    """A byte which, repeated, is NaN; or for an integer, a value near the least."""
    return 0x80 if dtype in (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.int8, torch.int32) else 0xFF


def _in_memory_order(x: Any) -> Any:
    turned = x.axis == -2 if isinstance(x, Packed) else x.ndim > 1 and x.stride(-1) != 1
    return x.mT if turned else x


def _mode(fills: Fills, name: str, dtype: DType) -> Init:
    field = "alpha_vector" if name == "alpha" else f"mx_{name[-1]}" if dtype is DType.E8M0 else name
    return getattr(fills, field)
