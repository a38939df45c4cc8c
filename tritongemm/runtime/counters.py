"""The zeroed counters at which the parts of a split tile meet.

A kernel leaves its counters zero, so they need clearing only once, as long as no two launches that can overlap share
them. So each stream has its own, and so has each call that a CUDA graph captures, since it may be replayed anywhere.
"""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

PER_STREAM = 4096
_BLOCK = 1 << 18  # counters in one allocation


class Counters:
    """One device's supply. What it hands out is never taken back."""

    def __init__(self, device: int) -> None:
        self._device, self._lock = device, threading.Lock()
        self._blocks: list[torch.Tensor] = []
        self._used = _BLOCK
        self._of_stream: dict[int, int] = {}

    def take(self, count: int, stream: int) -> int | None:
        """The address of `count` zero counters, or None if the caller must zero its own."""
        if count > PER_STREAM:
            return None
        if torch.cuda.is_current_stream_capturing():
            return self._carve(count)
        if self._used > _BLOCK // 2:  # the rest is left for captures, during which no memory can be cleared
            self._refill()
        if stream not in self._of_stream and (address := self._carve(PER_STREAM)):
            self._of_stream[stream] = address
        return self._of_stream.get(stream)

    def _carve(self, count: int) -> int | None:
        with self._lock:
            if self._used + count > _BLOCK:
                return None
            self._used += count
            return self._blocks[-1].data_ptr() + 4 * (self._used - count)

    def _refill(self) -> None:
        # Another thread's allocation stays out of any private pool that this one is warming up.
        with ThreadPoolExecutor(1) as pool:
            block = pool.submit(self._zeros).result()
        with self._lock:
            self._blocks.append(block)
            self._used = 0

    def _zeros(self) -> torch.Tensor:
        with torch.cuda.stream(stream := torch.cuda.Stream(self._device)):
            block = torch.zeros(_BLOCK, dtype=torch.int32, device=self._device)
        stream.synchronize()
        return block
