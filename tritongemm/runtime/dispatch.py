"""`gemm`: a plain call with a known plan launches from here, and every other is routed."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from tritongemm.runtime import routing
from tritongemm.runtime.arguments import NO_EXTRAS, Arguments, Extras
from tritongemm.runtime.checks import torch_precision
from tritongemm.runtime.eager import PLAIN, escapes_guards
from tritongemm.runtime.packed import Packed
from tritongemm.runtime.plan import NoScratch
from tritongemm.runtime.shortcuts import new_shortcut
from tritongemm.runtime.tables import plans

_ONE = 1.0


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
        and not escapes_guards()
    ):
        try:
            a_address, b_address = a.data_ptr(), b.data_ptr()  # type: ignore[union-attr]
            key = a.shape, b.shape, a_address & 15, b_address & 15, out_dtype, precision, backend
            known = plans.get(key, ())
        except (RuntimeError, TypeError):
            pass  # a sparse tensor or the like: the checks will name it
        else:
            for fits_a, fits_b, requires_grad, setting, plan in known:
                if fits_a(a) and fits_b(b) and (setting is None or setting == torch_precision()):
                    plan = None if requires_grad and is_grad_enabled() else plan
                    break
            else:
                plan = new_shortcut(key, known, Arguments(a, b, out_dtype=out_dtype, precision=precision), backend)
            try:
                if plan is not None:
                    return plan.run(a_address, b_address)
            except NoScratch:
                pass
    arguments = Arguments(
        a, b, c, alpha, beta, bias, activation, scale_a, scale_b, scale_out, out, out_dtype, precision, extras
    )
    return routing.route(arguments, backend)
