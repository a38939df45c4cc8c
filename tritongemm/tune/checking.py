"""Validating a solution on a problem's data, on a GPU or in the interpreter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from tritongemm.core import Solution
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.plan import NoScratch
from tritongemm.selection.table import size_of
from tritongemm.tune.data import Data
from tritongemm.tune.server import described, mark
from tritongemm.tune.tasks import INTERPRETER, Case, Trial
from tritongemm.tune.validate import ALL, Validator, Verdict, forced, worst


class Checker:
    """A case's data: random normal values, and the file's own fills where it names any."""

    def __init__(self, case: Case, device: int) -> None:
        self.case, self.on_gpu = case, device != INTERPRETER
        if self.on_gpu:
            torch.cuda.set_device(device)
        self.device = torch.device("cuda", device) if self.on_gpu else torch.device("cpu")
        fills = dict.fromkeys([None, case.settings.fills])
        self.validators = [Validator(Data(case.problem, self.device, case.settings, each)) for each in fills]

    def launcher(self, solution: Solution) -> Callable[[Arguments], Any]:
        return forced(solution, None if self.on_gpu else self.case.target)

    def judge(self, function: Callable[[Arguments], Any], elements: int = ALL) -> Verdict:
        return worst([validator.check(function, elements) for validator in self.validators])

    def check(self, trial: Trial, elements: int = ALL) -> Trial:
        mark(str(trial.solution))
        try:
            max_error, fault = self.judge(self.launcher(trial.solution), elements)
        except Exception as error:
            if self.on_gpu:
                torch.cuda.synchronize()  # raises if the GPU has faulted, after which only a new process can use it
            status = "rejected" if isinstance(error, (NoScratch, OutOfResources)) else "failed"
            return replace(trial, status=status, reason=described(error))
        checked = replace(trial, status="wrong" if fault else "ok", reason=fault)
        if elements == 0:
            return checked
        return replace(checked, max_error=max_error, checked_at=size_of(self.case.problem))


def check(device: int, case: Case, solution: Solution) -> Trial:
    return Checker(case, device).check(Trial(solution))
