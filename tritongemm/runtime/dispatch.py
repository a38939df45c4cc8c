"""`gemm`: find the call's plan, or make it, and launch."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from triton import knobs

from tritongemm.core import Solution, Target, target_named
from tritongemm.runtime import reference, routing
from tritongemm.runtime.arguments import Arguments, Extras
from tritongemm.runtime.call import Call
from tritongemm.runtime.checks import check, torch_precision
from tritongemm.runtime.copies import overlaps_an_input, through_copies
from tritongemm.runtime.describe import NeedsCopies, describe
from tritongemm.runtime.devices import target_of
from tritongemm.runtime.eager import torch_is_watching
from tritongemm.runtime.packed import Packed, as_operand
from tritongemm.runtime.plan import NoScratch, Plan
from tritongemm.runtime.planning import make_recipe
from tritongemm.runtime.tables import plans, selector_for
from tritongemm.runtime.values import call_key, call_values, signature
from tritongemm.runtime.vendor import vendor_call

BACKENDS = ("auto", "triton")
MAX_PLANS = 1 << 14
_ONE, _NO_EXTRAS, _PLAIN = 1.0, Extras(), (Tensor, Parameter)


def gemm(
    a: Tensor | Packed,
    b: Tensor | Packed,
    c: Tensor | None = None,
    *,
    alpha: complex | Tensor = _ONE,
    beta: complex = 1.0,
    bias: Tensor | None = None,
    activation: str | None = None,
    scale_a: float | Tensor | None = None,
    scale_b: float | Tensor | None = None,
    scale_out: float | Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    precision: Any = None,
    backend: str = "auto",
    extras: Extras = _NO_EXTRAS,
) -> Tensor:
    """cast(scale_out * activation(alpha * (scale_a * a) @ (scale_b * b) + beta * c + bias))

    Shapes and broadcasting are torch.matmul's. A scale is a number, one value, (M, 1) or (1, N), or blocks such as
    (M, K/128) and (K/128, N/128). For fp32 inputs `precision` is "fp32" or "tf32", and None follows torch's setting.
    With backend="auto", torch's own call runs where a table found it faster; with "triton" it never does.
    """
    # The plain call builds nothing that it does not need: its host time is a few microseconds.
    if (
        c is bias is activation is scale_a is scale_b is scale_out is out is None
        and alpha is _ONE
        and extras is _NO_EXTRAS
        and type(a) in _PLAIN
        and type(b) in _PLAIN
        and not torch_is_watching(a.requires_grad or b.requires_grad)  # type: ignore[union-attr]
    ):
        try:
            setting = precision or (a.dtype is torch.float32 or b.dtype is torch.float32) and torch_precision()
            a_address, b_address = a.data_ptr(), b.data_ptr()  # type: ignore[union-attr]
            key = signature(a, a_address), signature(b, b_address), out_dtype, setting, backend  # type: ignore[arg-type]
            plan = plans.get(key)
        except (RuntimeError, TypeError):
            pass  # a sparse tensor or the like: the checks will name it
        else:
            if plan is None:
                arguments = Arguments(as_operand(a), as_operand(b), out_dtype=out_dtype, precision=precision)
                plan = find_plan(key, arguments, backend)
            try:
                if type(plan) is Plan:
                    return plan.run(a_address, b_address)
            except NoScratch:
                pass
    arguments = Arguments(
        a, b, c, alpha, beta, bias, activation, scale_a, scale_b, scale_out, out, out_dtype, precision, extras
    )
    return dispatch(arguments, backend)


def dispatch(arguments: Arguments, backend: str) -> Tensor:
    """Run a call now, or hand it to the torch operator if autograd, autocast or a tracer has to see it."""
    return routing.route(arguments, backend)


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
        raise
    plan = plan or find_plan(key, arguments, backend, solution, target)
    if plan is through_copies or overlaps_an_input(arguments):
        return through_copies(arguments, lambda simpler: run(simpler, backend, solution, target))
    if type(plan) is not Plan:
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


def uses_kernels(device: torch.device, backend: str) -> bool:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'auto' or 'triton', not {backend!r}")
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
    if solution is None:
        choice = selector_for(target).choose(call.problem)
        solution = choice.solution
        if choice.use_vendor and backend == "auto" and (by_torch := vendor_call(arguments)):
            return remember(key, by_torch, device)
    return remember(key, make_plan(call, solution, target, device), device)
