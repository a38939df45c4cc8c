"""GPU time, with no host time in it: CUDA-graph replays over inputs that are not in the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from statistics import median
from typing import Any

import torch

from tritongemm.core import Problem, Target
from tritongemm.core.tiling import cdiv
from tritongemm.runtime.devices import target_of

_CYCLES_PER_MS = 2_000_000


def copies_needed(problem: Problem, target: Target, most: int, rotating_bytes: int | None = None) -> int:
    """How many sets of tensors to rotate through: together twice the cache, or `most` if that takes more."""
    wanted = 2 * target.cache_bytes if rotating_bytes is None else rotating_bytes
    return max(1, min(most, cdiv(wanted, max(problem.bytes, 1))))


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
        self.rest_cycles: int | None = None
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


def _timed(replay: Replay) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    replay.graph.replay()
    end.record()
    return start, end


def measure(replays: Sequence[Replay], rounds: int) -> None:
    """Add `rounds` samples to each. The rivals take turns, so that heat and clocks treat them alike.

    A GPU under full load hits its power limit within milliseconds, and whoever runs next pays for it. So before each
    replay the GPU rests for as long as the replay takes.
    """
    sweep, timed = _sweep(torch.cuda.current_device()), []
    if fresh := [replay for replay in replays if replay.rest_cycles is None]:
        for replay, (start, end) in zip(fresh, [_timed(replay) for replay in fresh], strict=True):
            end.synchronize()  # the first replay also uploads the graph, so it is no sample
            replay.rest_cycles = int(start.elapsed_time(end) * _CYCLES_PER_MS)
    for turn in range(rounds):
        for replay in replays[:: 1 if turn % 2 else -1]:
            torch.cuda._sleep(replay.rest_cycles)
            sweep.sum()  # empties the cache, and keeps the GPU busy while the graph is queued
            timed.append((replay, *_timed(replay)))
    torch.cuda.synchronize()
    for replay, start, end in timed:
        replay.samples.append(start.elapsed_time(end) * 1e3 / replay.calls)
