"""The plans of plain calls, each behind guards that test all of a tensor's traits in one step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritongemm.runtime import execution
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.checks import torch_precision
from tritongemm.runtime.eager import torch_is_watching
from tritongemm.runtime.packed import as_operand
from tritongemm.runtime.plan import Plan
from tritongemm.runtime.values import FOLLOW_PRECISION

MOST = 4  # for one pair of shapes; further types and strides take the general way

# What compiled code checks its inputs with: type, dtype, device, sizes, strides, requires_grad, and the dispatch keys
# as this thread sees them. So a guard also fails once autocast, a transform or TorchScript's tracer is on.
_Guards = getattr(torch._C._dynamo.guards, "TensorGuards", None)


class Shortcut(NamedTuple):
    fits_a: Callable[[Tensor], bool]
    fits_b: Callable[[Tensor], bool]
    requires_grad: bool
    setting: str | None  # torch's precision, if the plan follows it
    plan: Plan | None  # None where torch's own call runs, or a copy comes first


def new_shortcut(key: Any, known: tuple[Shortcut, ...], arguments: Arguments, backend: str) -> Plan | None:
    """The plan of a call that none of the `known` shortcuts fits, or None if the call must take the general way."""
    a, b = arguments.a, arguments.b
    requires_grad = a.requires_grad or b.requires_grad
    if _Guards is None or len(known) == MOST or torch_is_watching(requires_grad):
        return None
    found = execution.find_plan((key,), arguments._replace(a=as_operand(a), b=as_operand(b)), backend)
    plan = found if type(found) is Plan else None
    fits_a, fits_b = (_Guards(x, dynamic_dims_sizes=None, dynamic_dims_strides=None).check for x in (a, b))
    setting = torch_precision() if a.dtype in FOLLOW_PRECISION or b.dtype in FOLLOW_PRECISION else None
    execution.remember(key, (*known, Shortcut(fits_a, fits_b, requires_grad, setting, plan)), a.device)
    return plan
