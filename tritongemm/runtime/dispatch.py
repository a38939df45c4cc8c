"""`gemm`: a plain call with a known plan launches from here, and every other is routed."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tritongemm.runtime import routing
from tritongemm.runtime.arguments import NO_EXTRAS, Arguments, Extras
from tritongemm.runtime.checks import torch_precision
from tritongemm.runtime.eager import PLAIN, torch_is_watching
from tritongemm.runtime.execution import find_plan
from tritongemm.runtime.packed import Packed, as_operand
from tritongemm.runtime.plan import NoScratch, Plan
from tritongemm.runtime.tables import plans
from tritongemm.runtime.values import signature

_ONE, _FP32 = 1.0, torch.float32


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
    extras: Extras = NO_EXTRAS,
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
        and extras is NO_EXTRAS
        and type(a) in PLAIN
        and type(b) in PLAIN
        and not torch_is_watching(a.requires_grad or b.requires_grad)  # type: ignore[union-attr]
    ):
        try:
            setting = precision or (a.dtype is _FP32 or b.dtype is _FP32) and torch_precision()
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
    return routing.route(arguments, backend)
