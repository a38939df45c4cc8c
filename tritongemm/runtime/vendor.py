"""The calls that one call of torch's own does whole."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.core import DType
from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.checks import out_type, roundings, tensors_of, torch_precision, type_of

_MATMUL_TYPES = (DType.FP16, DType.BF16, DType.FP32, DType.FP64, DType.COMPLEX64, DType.COMPLEX128)


def vendor_call(arguments: Arguments) -> Callable[[Arguments], Tensor] | None:
    """torch's way to do all calls like this one, under its present settings; or None."""
    tensors, dtype = tensors_of(arguments), out_type(arguments)
    numbers = (arguments.alpha, arguments.scale_a, arguments.scale_b, arguments.scale_out)
    if dtype not in _MATMUL_TYPES or any(type_of(name, x) is not dtype for name, x in tensors.items()):
        return None
    if arguments.activation or any(isinstance(x, Tensor) or x not in (None, 1) for x in numbers):
        return None
    # torch's TF32 rounds the largest finite values to Inf, so only its exact products are taken.
    if any(roundings(arguments)) or (dtype.real is DType.FP32 and torch_precision() == "tf32"):
        return None
    matrices = arguments.a.ndim == arguments.b.ndim == 2
    # Where torch folds or unfolds dimensions, it resizes `out`, and so writes outside a view.
    if tensors.keys() == {"a", "b"} or (tensors.keys() == {"a", "b", "out"} and matrices):
        return lambda call: torch.matmul(call.a, call.b, out=call.out)
    if tensors.keys() == {"a", "b", "bias"} and matrices:
        return lambda call: F.linear(call.a, call.b.T, call.bias)
    return None
