"""A call in two parts: the key that picks its plan, and the addresses and numbers that the plan is run with."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tritongemm.runtime.arguments import Arguments
from tritongemm.runtime.checks import torch_precision
from tritongemm.runtime.describe import number_product
from tritongemm.runtime.packed import Packed
from tritongemm.runtime.reference import activation_arguments

# torch's precision setting decides a plan for these types, and whether torch's own call may stand in for it.
FOLLOW_PRECISION = (torch.float32, torch.complex64)


def signature(x: Tensor, address: int) -> tuple[Any, ...]:
    dtype = x.dtype
    alignment = None if x._is_zerotensor() else address & 15  # autograd's lazy zeros have no memory
    return x.shape, x.stride(), dtype, x.get_device(), alignment, x.is_neg(), dtype.is_complex and x.is_conj()


def _part_key(x: Any) -> Any:
    if isinstance(x, Tensor):
        return signature(x, x.data_ptr())
    if type(x) is Packed:
        return _part_key(x.data), x.dtype, x.axis
    return type(x), x == 0, x == 1


def _parts(arguments: Arguments) -> tuple[Any, ...]:
    """Whatever may be a tensor: the operands, and then the rest in the order of their slots."""
    a, b, c, alpha, _, bias, _, scale_a, scale_b, scale_out, _, _, _, extras, offsets = arguments
    return (
        a,
        b,
        c,
        alpha,
        bias,
        scale_a,
        scale_b,
        scale_out,
        extras.scale_c,
        extras.aux,
        extras.amax,
        extras.bias_grad,
        offsets,
    )


def _numbers(arguments: Arguments) -> tuple[Any, Any, Any]:
    return (
        number_product(arguments.alpha, arguments.scale_a, arguments.scale_b),
        number_product(arguments.beta, arguments.extras.scale_c),
        number_product(arguments.scale_out),
    )


def call_key(arguments: Arguments) -> tuple[Any, ...]:
    """Equal for calls that `describe` gives the same Call, and that pass or fail the checks alike."""
    precision, extras = arguments.precision, arguments.extras
    parts = (*_parts(arguments), arguments.out, arguments.beta, _numbers(arguments)[0])
    return (
        *[None if part is None else _part_key(part) for part in parts],
        arguments.activation,
        arguments.out_dtype,
        tuple(precision) if type(precision) is list else precision,
        (arguments.a.dtype in FOLLOW_PRECISION or arguments.b.dtype in FOLLOW_PRECISION) and torch_precision(),
        len(extras.activation_args),
        extras.gradient,
        extras.bias_source,
    )


def address_of(x: Any) -> int:
    return x.data_ptr() if isinstance(x, Tensor) else x.data.data_ptr() if type(x) is Packed else 0


def call_values(arguments: Arguments) -> list[Any]:
    """The operands' addresses, and then the values from Slot.C on."""
    alpha, beta, gamma = _numbers(arguments)
    p, q, *_ = (*activation_arguments(arguments), 0.0, 0.0)
    addresses = [0 if part is None else address_of(part) for part in _parts(arguments)]
    return [*addresses, *map(float, (alpha.real, alpha.imag, beta.real, beta.imag, gamma, p, q))]
