"""The derivative of `gemm`. It is made of `gemm` calls and torch's operators, so it has a derivative too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritongemm.core import DType
from tritongemm.runtime import dispatch, routing
from tritongemm.runtime.arguments import Arguments, dtype_of
from tritongemm.runtime.checks import roundings_of
from tritongemm.runtime.describe import number_product
from tritongemm.runtime.elements import values_of
from tritongemm.runtime.packed import as_operand
from tritongemm.runtime.reference import activate, activation_arguments, over_result, spread_scale

DIFFERENTIABLE = ("a", "b", "bias", "c", "alpha")
_aten = torch.ops.aten

# From the output's gradient g, the activation's input x and its arguments, to the gradient of x.
_SLOPES: dict[str, Callable[..., Tensor]] = {
    "abs": lambda g, x: g * x.sign(),
    "clamp": lambda g, x, p, q: torch.where((x >= p) & (x <= q), g, 0),
    "clipped_relu": lambda g, x, p, q: torch.where((x > p) & (x <= q), g, 0),
    "drelu": lambda g, x: torch.zeros_like(g),
    "exp": lambda g, x: g * x.exp(),
    "gelu": lambda g, x: _aten.gelu_backward(g, x),
    "gelu_scaling": lambda g, x, p: p * _aten.gelu_backward(g, x, approximate="tanh"),
    "gelu_tanh": lambda g, x: _aten.gelu_backward(g, x, approximate="tanh"),
    "leaky_relu": lambda g, x, p: _aten.leaky_relu_backward(g, x, p, False),
    "relu": lambda g, x: _aten.threshold_backward(g, x, 0),
    "sigmoid": lambda g, x: _aten.sigmoid_backward(g, x.sigmoid()),
    "silu": lambda g, x: _silu_backward(g, x),
    "swish": lambda g, x, p: _silu_backward(g, p * x),
    "tanh": lambda g, x, p, q: p * q * _aten.tanh_backward(g, (p * x).tanh()),
}


def _silu_backward(g: Tensor, x: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return _aten.silu_backward(g, x)  # one kernel, but with no derivative of its own
    gate = x.sigmoid()
    return g * gate * (1 + x * (1 - gate))


class Forms(NamedTuple):
    """What the derivative has to know of the operands even where their values are not kept."""

    a_ndim: int
    b_ndim: int
    a_dtype: Any
    b_dtype: Any
    b_along_k: bool  # b is a transposed weight, whose gradient should lie as it does


def no_gradient(what: str) -> NotImplementedError:
    return NotImplementedError(f"gemm has no gradient for {what}")


def _refuse_roundings(forms: Forms, needs: Sequence[bool], grad: Tensor) -> None:
    if grad.element_size() == 1:
        raise no_gradient(f"an output of {grad.dtype}; ask for a wider out_dtype")
    for name, dtype, needed in zip("ab", (forms.a_dtype, forms.b_dtype), needs, strict=False):
        if needed and dtype.itemsize == 1:
            raise no_gradient(f"{name}, which is {dtype}; detach it")


def _precision(arguments: Arguments, forms: Forms) -> str | None:
    """That of the backward products."""
    if arguments.precision in (None, "fp32", "tf32"):
        return arguments.precision
    a, b = (dtype_of(x) if x.itemsize > 1 else DType.INT8 for x in (forms.a_dtype, forms.b_dtype))
    roundings = set(roundings_of(arguments.precision, a, b))
    if roundings - {None, DType.TF32}:
        raise no_gradient(f"precision={arguments.precision!r}; cast the operands instead")
    return "tf32" if DType.TF32 in roundings else "fp32"


def gradients(
    arguments: Arguments,
    forms: Forms,
    needs: Sequence[bool],
    backend: str,
    aux: Tensor | None,
    grad: Tensor | None,
    aux_grad: Tensor | None = None,
) -> list[Tensor | None]:
    """The gradients that `needs` asks for, in the order of DIFFERENTIABLE. Autograd itself sums over broadcasts.

    `aux` is the activation's input, as the forward call stored it.
    """
    arguments = arguments._replace(precision=_precision(arguments, forms))
    if grad is not None:
        _refuse_roundings(forms, needs, grad)
        arguments, grad = _with_range_for_factors(arguments, forms, grad)
        grad = _before_activation(arguments, aux, grad)
    if aux_grad is not None:
        grad = aux_grad if grad is None else grad + aux_grad
    if grad is None:
        return [None] * len(DIFFERENTIABLE)
    grad = grad.contiguous()
    found: list[Any] = [None, None, grad if needs[2] else None, None, None]
    if needs[3]:
        found[3] = _times(_times(grad, arguments.beta.conjugate(), arguments), arguments.extras.scale_c, arguments)
    if needs[4]:
        wide = torch.promote_types(grad.dtype, torch.float32)
        bare = Arguments(arguments.a, arguments.b, scale_a=arguments.scale_a, scale_b=arguments.scale_b, out_dtype=wide)
        bare = bare._replace(precision=arguments.precision, offsets=arguments.offsets)
        found[4] = grad * routing.route(bare, backend)
        found[4] = found[4].sum().reshape(arguments.alpha.shape) if arguments.alpha.numel() == 1 else found[4]
    if needs[0] or needs[1]:
        found[:2] = _operand_gradients(arguments, forms, needs, backend, grad)
    return found


def _with_range_for_factors(arguments: Arguments, forms: Forms, grad: Tensor) -> tuple[Arguments, Tensor]:
    """Some factors multiply before or after a product, where fp16's range is too small. TF32 has as many digits."""
    factors = arguments.alpha, arguments.scale_a, arguments.scale_b
    if grad.dtype is not torch.float16 or (arguments.scale_out is None and not any(map(torch.is_tensor, factors))):
        return arguments, grad
    a, b = (x.float() if getattr(x, "dtype", None) is torch.float16 else x for x in arguments[:2])
    narrow = max(forms.a_dtype.itemsize, forms.b_dtype.itemsize) <= 2
    return arguments._replace(a=a, b=b, precision="tf32" if narrow else arguments.precision), grad.float()


def _times(grad: Tensor, factor: Any, arguments: Arguments) -> Tensor:
    if isinstance(factor, Tensor):
        return (grad * over_result(factor, arguments, torch.promote_types(grad.dtype, torch.float32))).to(grad.dtype)
    return grad if factor is None or factor == 1 else grad * factor


def _before_activation(arguments: Arguments, aux: Tensor | None, grad: Tensor) -> Tensor:
    if arguments.scale_out is not None:
        grad = _times(grad, arguments.scale_out, arguments)
    if arguments.extras.gradient:
        return grad * activate(over_result(arguments.extras.aux, arguments, grad.dtype), arguments)
    if arguments.activation is None:
        return grad
    if arguments.activation not in _SLOPES:
        raise no_gradient(f"the activation {arguments.activation!r}")
    if aux is None or aux.element_size() == 1:
        raise no_gradient("an activation whose input was not kept in 16 bits or more")
    return _SLOPES[arguments.activation](grad, aux.to(grad.dtype), *activation_arguments(arguments))


def _scaled(name: str, x: Any, scale: Any, dtype: torch.dtype) -> Any:
    """x times its tensor scale, which the backward products cannot take along: their K is another axis."""
    if not isinstance(scale, Tensor):
        return x
    wide = torch.promote_types(dtype, torch.float32)
    return (values_of(as_operand(x), wide) * spread_scale(name, scale, x.shape[-2:], wide)).to(dtype)


def as_rows(x: Tensor) -> Tensor:
    return x.reshape(prod(x.shape[:-1]), x.shape[-1])  # batched gradients have no `flatten`


def _adjoint(x: Any) -> Any:
    return x.mH if isinstance(x, Tensor) else x.mT


def _operand_gradients(
    arguments: Arguments, forms: Forms, needs: Sequence[bool], backend: str, grad: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    a, b, alpha, offsets = arguments.a, arguments.b, arguments.alpha, arguments.offsets
    scale_a, scale_b, a_grad, b_grad = arguments.scale_a, arguments.scale_b, None, None
    options = {"precision": arguments.precision, "backend": backend}
    if type(alpha) is not float or alpha != 1 or scale_a is not None or scale_b is not None:
        grad = _times(grad, alpha, arguments) if isinstance(alpha, Tensor) else grad
        options["alpha"] = number_product(alpha, scale_a, scale_b).conjugate()
    # A product that is still to be scaled is not rounded to the operand's type yet.
    a_dtype = torch.promote_types(forms.a_dtype, grad.dtype) if needs[0] and torch.is_tensor(scale_a) else forms.a_dtype
    b_dtype = torch.promote_types(forms.b_dtype, grad.dtype) if needs[1] and torch.is_tensor(scale_b) else forms.b_dtype
    if forms.b_ndim == 1:
        grad, b = grad.unsqueeze(-1), b if b is None else b.unsqueeze(-1)
    if forms.a_ndim == 1:
        grad, a = grad.unsqueeze(-2), a if a is None else a.unsqueeze(-2)
    if needs[0]:
        b = _adjoint(_scaled("scale_b", b, scale_b, grad.dtype))
        if offsets is None:
            a_grad = dispatch.gemm(grad, b, out_dtype=a_dtype, **options)
        else:
            grouped = Arguments(grad, b, alpha=options.get("alpha", 1.0), precision=arguments.precision)
            a_grad = routing.route(grouped._replace(out_dtype=a_dtype, offsets=offsets), backend)
        a_grad = _scaled("scale_a", a_grad, scale_a, forms.a_dtype)
    if needs[1]:
        b_grad = _b_gradient(
            _scaled("scale_a", a, scale_a, grad.dtype), grad, offsets, forms._replace(b_dtype=b_dtype), options
        )
        b_grad = _scaled("scale_b", b_grad, scale_b, forms.b_dtype)
        b_grad = b_grad.squeeze(-1) if forms.b_ndim == 1 else b_grad
    return a_grad, b_grad


def _b_gradient(a: Any, grad: Tensor, offsets: Tensor | None, forms: Forms, options: dict[str, Any]) -> Tensor:
    if not isinstance(a, Tensor):
        a = values_of(a, grad.dtype)
    if offsets is not None:
        sums = torch.ops.tritongemm.group_products(a, grad, offsets, options["precision"], options["backend"])
        return sums * options["alpha"] if "alpha" in options else sums
    if forms.b_ndim <= 2 < forms.a_ndim:
        a, grad = as_rows(a), as_rows(grad)  # the batch shares b, so it is summed over as K
    if forms.b_along_k:
        return dispatch.gemm(grad.mT, a.conj(), out_dtype=forms.b_dtype, **options).mT
    return dispatch.gemm(a.mH, grad, out_dtype=forms.b_dtype, **options)
