"""The arguments of one call, as the user gave them."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritongemm.core import DType


class Extras(NamedTuple):
    """The rarer parts of the epilogue. With x = alpha * (a @ b) + beta * scale_c * c + bias:"""

    activation_args: tuple[float, ...] = ()  # p and q of the activations that take them
    scale_c: Tensor | float | None = None
    aux: Tensor | None = None  # receives x; with `gradient` it is read instead
    gradient: bool = False  # the result is x * activation(aux), not activation(x)
    amax: Tensor | None = None  # one float32 that receives the largest magnitude before scale_out
    bias_grad: Tensor | None = None  # receives sums, with the batch's dimensions in front
    bias_source: str = "out"  # "out": the output over m, length n. "a": a over k, length m. "b": b over k, length n


NO_EXTRAS = Extras()


class Arguments(NamedTuple):
    """`gemm`'s arguments. In a list problem every tensor but `amax` is a tuple instead, with one for each member."""

    a: Any  # Tensor or Packed
    b: Any
    c: Any = None
    alpha: Any = 1.0  # a number, or a tensor of one value, (M, 1) or (N,)
    beta: Any = 1.0
    bias: Any = None
    activation: str | None = None
    scale_a: Any = None
    scale_b: Any = None
    scale_out: Any = None
    out: Any = None
    out_dtype: torch.dtype | None = None
    # "fp32", "tf32", or the type (or a pair of them) that wider operands are rounded to, after their one-value scales
    precision: Any = None
    extras: Extras = NO_EXTRAS
    offsets: Tensor | None = None  # int32 (groups,): where each group's rows of a end. b is then (groups, K, N)


def check_names(function: str, options: dict[str, Any]) -> None:
    if unknown := [name for name in options if name not in Arguments._fields]:
        raise TypeError(f"{function} has no argument {unknown.pop()!r}")


@cache
def dtype_of(dtype: torch.dtype | DType) -> DType:
    return DType.parse(dtype)


def torch_dtype(dtype: DType) -> torch.dtype:
    """The torch type that stores `dtype`."""
    return torch.uint8 if dtype.is_packed else torch.float32 if dtype is DType.TF32 else getattr(torch, dtype.value)
