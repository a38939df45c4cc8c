"""Errors against float64 beside cuBLAS's, on ordinary data and on data made to upset the guarded paths."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tritongemm
from tritongemm.tune.rivals import torch_tf32

HOSTILE = (
    "rows that span 2^100",
    "rows of every size",
    "one outlier past the sample",
    "subnormals",
    "near the largest",
    "zero rows",
    "cancellation",
)
ORDINARY = ("normal", "positive", "diagonal")


def operands(name: str, normal: Callable[..., Tensor], side: int = 80, k: int = 96) -> tuple[Tensor, Tensor]:
    a, b = normal(side, k), normal(k, side)
    if name == "positive":
        return a.abs(), b.abs()
    if name == "diagonal":
        return a, b * torch.eye(k, side, device=b.device)
    if name == "rows that span 2^100":
        spread = 2.0 ** torch.linspace(-50, 50, k, device=a.device).round()
        return a * spread, b / spread[:, None]
    if name == "rows of every size":
        return a * 2.0 ** torch.linspace(-100, 100, side, device=a.device)[:, None], b
    if name == "one outlier past the sample":
        a[7, -6], b[-5, -10] = 3e4, -7e5
    if name == "subnormals":
        return a * 2.0**-130, b * 2.0**100
    if name == "near the largest":
        return a.clamp(-3.9, 3.9) * 2.0**126, b * 2.0**-100
    if name == "zero rows":
        a[::3], b[:, ::5], a[:, :40] = 0, 0, 0
    if name == "cancellation":
        a[:, k // 2 :], b[k // 2 :] = a[:, : k // 2], 1e-3 * b[k // 2 :] - b[: k // 2]
    return a, b


def row_error(out: Tensor, exact: Tensor) -> float:
    """The relative error in norm, with each row scaled to count alike."""
    scale = exact.norm(dim=1, keepdim=True).clamp(min=1e-300)
    return float(((out.double() - exact) / scale).norm() / (exact / scale).norm())


def _row(name: str, data: str, a: Tensor, b: Tensor, theirs: Tensor, **options: Any) -> dict[str, Any]:
    exact, ours = a.double() @ b.double(), tritongemm.gemm(a, b, backend="triton", **options)
    return {
        "type": name,
        "data": data,
        "tritongemm": row_error(ours, exact),
        "cuBLAS": row_error(theirs, exact),
        "solution": str(tritongemm.explain(a, b, backend="triton", **options).solution),
    }


def errors(fp8: torch.dtype, seed: int, side: int = 4096) -> list[dict[str, Any]]:
    """At this size `gemm` takes its fast paths."""
    generator, rows = torch.Generator("cuda").manual_seed(seed), []
    for data in ORDINARY + HOSTILE:
        a, b = operands(data, lambda *shape: torch.randn(shape, generator=generator, device="cuda"), side, side)
        for precision in ("fp32", "tf32"):
            with torch_tf32(precision == "tf32"):
                rows.append(_row(precision, data, a, b, a @ b, precision=precision))
        if data in ORDINARY:
            left, right = a.bfloat16(), b.bfloat16()
            rows.append(_row("bf16", data, left, right, left @ right))
            left, right, one = a.to(fp8), b.T.contiguous().to(fp8).T, a.new_ones(())
            theirs = torch._scaled_mm(left, right, one, one, out_dtype=torch.float32)
            rows.append(_row("fp8", data, left, right, theirs, out_dtype=torch.float32))
    return rows
