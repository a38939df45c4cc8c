"""A recipe made ready to run: its kernels loaded, and all of their arguments fixed but the addresses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from tritongemm.runtime.arguments import torch_dtype
from tritongemm.runtime.binding import bind
from tritongemm.runtime.counters import Counters
from tritongemm.runtime.devices import current_device, current_stream, empty_on_current_device
from tritongemm.runtime.recipe import Recipe

_counters_of = cache(Counters)


class NoScratch(torch.OutOfMemoryError):
    """The scratch memory could not be had. Nothing was launched."""


class Plan:
    """`device` is a GPU's index, or -1 for the interpreter."""

    def __init__(self, recipe: Recipe, device: int) -> None:
        self.solution, self.device, self.shape = recipe.solution, device, recipe.given.shape
        self.strides = tuple(prod(max(size, 1) for size in self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        self.dtype = torch_dtype(recipe.given.problem.type.out)
        self.scratch_bytes, self.counters = recipe.scratch_bytes, recipe.counters
        if device < 0:
            from tritongemm.runtime.interpreter import interpret

            self.empty: Any = lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype)
            self.launches = [interpret(launch) for launch in recipe.launches]
        else:
            self.empty = empty_on_current_device
            with torch.cuda.device(device):
                self.launches = list(map(partial(bind, target=recipe.views.target, device=device), recipe.launches))

    def run(self, a: int, b: int, out: Tensor | None = None, rest: Sequence[Any] = ()) -> Tensor:
        """Launch on the operands at addresses `a` and `b`. `rest` has the values from Slot.C on."""
        device, stream, scratch, counters = self.device, 0, 0, 0
        if device >= 0:
            if device != current_device():
                with torch.cuda.device(device):
                    return self.run(a, b, out, rest)
            stream = current_stream(device)
        if out is None:
            out = self.empty(self.shape, self.strides, self.dtype)
        if self.scratch_bytes:
            # The allocator hands these out again only to later work on the same stream, so they can go at once.
            held, counters = self._allocate(stream)
            scratch = held[0].data_ptr()
        values = (a, b, out.data_ptr(), scratch, counters, *rest)
        for launch in self.launches:
            launch(stream, values)
        return out

    def _allocate(self, stream: int) -> tuple[list[Tensor], int]:
        try:
            held = [self.empty((self.scratch_bytes,), (1,), torch.uint8)]
            if not self.counters:
                return held, 0
            if self.device >= 0 and (counters := _counters_of(self.device).take(self.counters, stream)):
                return held, counters
            held.append(self.empty((self.counters,), (1,), torch.int32).zero_())
        except torch.OutOfMemoryError as error:
            raise NoScratch(str(error)) from None
        return held, held[1].data_ptr()
