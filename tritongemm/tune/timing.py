"""GPU time, with no host time in it: CUDA-graph replays over inputs that are not in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from statistics import median
from typing import Any

import torch

from tritongemm.core import Problem, Target
from tritongemm.runtime.devices import target_of


def copies_needed(problem: Problem, target: Target, most: int, rotating_bytes: int | None = None) -> int:
    """How many sets of tensors to rotate through: together twice the cache, or `most` if that takes more."""
    wanted = 2 * target.cache_bytes if rotating_bytes is None else rotating_bytes
    return max(1, min(most, -(-wanted // max(problem.bytes, 1))))


@cache
def _sweep(device: int) -> torch.Tensor:
    return torch.zeros(target_of(device).cache_bytes * 2 // 4, dtype=torch.float32, device=device)


@cache
def _capture_place(device: int) -> tuple[torch.cuda.Stream, Any, torch.cuda.CUDAGraph]:
    """One stream and one memory pool for all graphs, which never run at once. The graph keeps the pool alive."""
    stream, keeper = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(keeper, stream=stream):
        torch.zeros(1, device=device)
    return stream, keeper.pool(), keeper


class Replay:
    """A graph that calls `function` once on each of `inputs`. The function must have run once on such inputs."""

    def __init__(self, function: Callable[[Any], Any], inputs: Sequence[Any]) -> None:
        self.graph, self.calls, self.samples = torch.cuda.CUDAGraph(), len(inputs), list[float]()
        stream, pool, _ = _capture_place(torch.cuda.current_device())
        # torch.cuda.graph would collect garbage and empty the allocator, which takes longer than the timing.
        with torch.cuda.stream(stream):
            self.graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                for one in inputs:
                    function(one)
            finally:
                self.graph.capture_end()

    @property
    def time_us(self) -> float:
        """The median time of one call."""
        return median(self.samples)


def measure(replays: Sequence[Replay], rounds: int) -> None:
    """Add `rounds` samples to each. The rivals take turns, so that heat and clocks treat them alike."""
    sweep, timed = _sweep(torch.cuda.current_device()), []
    for replay in replays:
        if not replay.samples:
            replay.graph.replay()  # the first replay uploads the graph
    for turn in range(rounds):
        for replay in replays[:: 1 if turn % 2 else -1]:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            sweep.sum()  # empties the cache, and keeps the GPU busy while the graph is queued
            start.record()
            replay.graph.replay()
            end.record()
            timed.append((replay, start, end))
    torch.cuda.synchronize()
    for replay, start, end in timed:
        replay.samples.append(start.elapsed_time(end) * 1e3 / replay.calls)
