"""Running a call now: find its plan, or make it, and launch."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from triton import TritonError, knobs

from tritongemm.core import Solution, Target, target_named
from tritongemm.runtime import reference
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.call import Call
from tritongemm.runtime.checks import check, out_type
from tritongemm.runtime.copies import overlaps_an_input, through_copies
from tritongemm.runtime.describe import NeedsCopies, describe
from tritongemm.runtime.devices import target_of
from tritongemm.runtime.elements import cast
from tritongemm.runtime.packed import as_operand
from tritongemm.runtime.plan import NoScratch, Plan
from tritongemm.runtime.planning import make_recipe
from tritongemm.runtime.tables import plans, selector_for
from tritongemm.runtime.values import call_key, call_values
from tritongemm.runtime.vendor import vendor_call
from tritongemm.selection.lookup import Choice

BACKENDS = ("auto", "triton")
MAX_PLANS = 1 << 14


def run(
    arguments: Arguments, backend: str = "triton", solution: Solution | None = None, target: Target | None = None
) -> Tensor:
    """Run a call, unseen by autograd. The tuner forces a `solution`, and in the interpreter also a `target`."""
    if (
        getattr(arguments.a, "dtype", None) is torch.float4_e2m1fn_x2
        or getattr(arguments.b, "dtype", None) is torch.float4_e2m1fn_x2
    ):
        arguments = arguments._replace(a=as_operand(arguments.a), b=as_operand(arguments.b))
    try:
        key = call_key(arguments), backend, solution, target
        plan = plans.get(key)
    except (AttributeError, RuntimeError, TypeError):
        check(arguments)
        # The gradients of is_grads_batched=True have no addresses, and only torch's own operators take them.
        if any(isinstance(x, Tensor) and is_legacy_batchedtensor(x) for x in arguments):
            return cast(reference.exact(arguments).out, out_type(arguments))
        raise
    plan = plan or find_plan(key, arguments, backend, solution, target)
    if plan is through_copies or overlaps_an_input(arguments):
        return through_copies(arguments, lambda simpler: run(simpler, backend, solution, target))
    if not isinstance(plan, Plan):
        return plan(arguments)
    try:
        return _launch(plan, arguments)
    except NoScratch:
        if solution is not None:
            raise
    lean = selector_for(target or target_for(arguments)).without_scratch(describe(arguments).problem)
    needs = f"{plan.solution} needs {plan.scratch_bytes / 2**20:.1f} MiB of scratch memory, which could not be had"
    warnings.warn(f"{needs}. {lean} runs instead: it is slower, and may round differently.", stacklevel=2)
    return run(arguments, "triton", lean, target)


def _launch(plan: Plan, arguments: Arguments) -> Tensor:
    a, b, *rest = call_values(arguments)
    extras = arguments.extras
    if extras.amax is not None:
        extras.amax.zero_()
    out = plan.run(a, b, arguments.out, rest)
    for written in (arguments.out, None if extras.gradient else extras.aux, extras.bias_grad):
        if written is not None:
            torch.autograd.graph.increment_version(written)
    return out


def target_for(arguments: Arguments) -> Target:
    """The operands' GPU. Tensors that are on none stand for the product's first target."""
    device = arguments.a.device
    return target_of(device.index) if device.type == "cuda" else target_named("gfx942")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'auto' or 'triton', not {backend!r}")


def uses_kernels(device: torch.device, backend: str) -> bool:
    check_backend(backend)
    if device.type == "cuda" and knobs.runtime.interpret:
        raise ValueError(f"a is on {device}, but under TRITON_INTERPRET=1 the kernels take CPU tensors")
    return device.type == "cuda" or (device.type == "cpu" and backend == "triton" and knobs.runtime.interpret)


def make_plan(call: Call, solution: Solution, target: Target, device: torch.device) -> Plan:
    on_gpu = device.type == "cuda"
    return Plan(make_recipe(call, solution, target, interpreted=not on_gpu), device.index if on_gpu else -1)


def remember(key: Any, plan: Any, device: torch.device) -> Any:
    """Cache a GPU's plan. A key does not tell the other devices apart."""
    if device.type == "cuda":
        if len(plans) >= MAX_PLANS:
            plans.clear()
        plans[key] = plan
    return plan


def find_plan(
    key: Any, arguments: Arguments, backend: str, solution: Solution | None = None, target: Target | None = None
) -> Plan | Callable[..., Tensor]:
    try:
        call = describe(arguments)
    except NeedsCopies:
        return remember(key, through_copies, arguments.a.device)
    device, target = arguments.a.device, target or target_for(arguments)
    if not uses_kernels(device, backend):
        return reference.compute
    if solution is not None:
        return remember(key, make_plan(call, solution, target, device), device)
    choice = selector_for(target).choose(call.problem)
    if choice.use_vendor and backend == "auto" and (by_torch := vendor_call(arguments)):
        return remember(key, by_torch, device)
    return remember(key, chosen_plan(call, choice, target, device), device)


def chosen_plan(call: Call, choice: Choice, target: Target, device: torch.device) -> Plan:
    """A solution that passes the legality rules can still outgrow the GPU, or trip another Triton's compiler."""
    try:
        return make_plan(call, choice.solution, target, device)
    except (TritonError, RuntimeError) as error:
        safe = selector_for(target).without_scratch(call.problem)
        if safe == choice.solution:
            raise
        cause = str(error).strip().rpartition("\n")[2]
        warnings.warn(
            f"{choice.solution} was chosen because {choice.reason}, but failed: {cause}. {safe} runs instead.",
            stacklevel=2,
        )
        return make_plan(call, safe, target, device)
