"""Jobs for the tests' workers. `measure` is the real job, on the CPU: torch computes, and a solution's text decides its
time and its faults. These faults are named by group_m, which needs no kernel of its own."""

import os
import time
from types import SimpleNamespace
from unittest import mock

import torch

from tritongemm.core import target_named
from tritongemm.runtime import reference
from tritongemm.tune import checking, measuring, server, timing
from tritongemm.tune.tasks import INTERPRETER, Machine

ABORTS, HANGS, WRONG, RAISES, WRONG_IN_ONE_PLACE = range(101, 106)


def misbehave(how):
    server.mark("the culprit")
    {"abort": os.abort, "hang": lambda: time.sleep(600), "raise": lambda: 1 / 0}[how]()


def survey():
    return Machine((target_named("gfx942"),) * 2, "3.6.0", "2.11")


class Checker(checking.Checker):
    def __init__(self, case, device):
        if case.problem.batch == 7:
            raise torch.OutOfMemoryError("CUDA out of memory")
        super().__init__(case, INTERPRETER)

    def launcher(self, solution):
        def launch(arguments):
            out = reference.compute(arguments)
            if solution.group_m == ABORTS:
                os.abort()
            if solution.group_m == HANGS:
                time.sleep(600)
            if solution.group_m == RAISES:
                raise RuntimeError("no launch")
            if solution.group_m == WRONG:
                out *= 2
            if solution.group_m == WRONG_IN_ONE_PLACE:
                out[0, 1] += 1

        launch.time_us = 1.0 if solution.group_m > 100 else 10.0 + solution.group_m
        return launch


class Replay(timing.Replay):
    def __init__(self, function, inputs):
        function(inputs[-1])
        self.samples, self.graph = [], SimpleNamespace(replay=lambda: None)
        self.takes = getattr(function, "time_us", float(os.environ.get("STAND_IN_TORCH_US", 50)))


def _measure(replays, rounds):
    for replay in replays:
        replay.samples += [replay.takes] * rounds


def _on_the_cpu(job):
    def run(*arguments):
        card = {"memory_reserved": lambda _: 0, "get_device_properties": lambda _: SimpleNamespace(total_memory=8)}
        with (
            mock.patch.object(measuring, "Checker", Checker),
            mock.patch.multiple(timing, Replay=Replay, measure=_measure),
            mock.patch.multiple(torch.cuda, **card),
        ):
            return job(*arguments)

    return run


measure, warm_up = _on_the_cpu(measuring.measure), _on_the_cpu(measuring.warm_up)
