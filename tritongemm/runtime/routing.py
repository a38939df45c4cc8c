"""The way that a call takes through torch. The operator costs tens of microseconds, so eager calls go around it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from tritongemm.runtime import execution, layer, operator
from tritongemm.runtime.arguments import NO_EXTRAS, Arguments, Extras
from tritongemm.runtime.checks import check
from tritongemm.runtime.eager import PLAIN, is_autocasting, is_traced, is_transformed, torch_is_watching
from tritongemm.runtime.packed import Packed, as_operand


def route(arguments: Arguments, backend: str) -> Tensor:
    if is_compiling():
        return _through(operator.OPERATOR, _autocast(arguments), backend, False)
    a, b, c, alpha, beta, bias, activation, scale_a, scale_b, scale_out, out, dtype, precision, extras, offsets = (
        arguments
    )
    if (
        c is scale_out is out is offsets is None
        and type(alpha) is type(beta) is float
        and alpha == 1.0
        and extras is NO_EXTRAS
    ):
        options = layer.Options(activation, dtype, precision, backend)
        if scale_a is scale_b is None:
            found = layer.layer(layer.as_given, a, b, bias, options)
        else:
            found = layer.scaled_layer(a, b, bias, scale_a, scale_b, options)
        if found is not None:
            return found
    if is_autocasting():
        arguments = _autocast(arguments)
        with torch._C._DisableAutocast():
            return route(arguments, backend)
    tensors = _tensors(arguments)
    traced = is_traced() or _any_unusual(tensors)
    if not (traced or _wants_gradient(tensors)):
        return execution.run(arguments, backend)
    check(arguments._replace(a=as_operand(a), b=as_operand(b)))
    if is_transformed():
        return _through(operator.Transformable.apply, arguments, backend, True)
    return _through(operator.OPERATOR if traced else operator.Eager.apply, arguments, backend, False)


def needs_torch(arguments: Arguments) -> bool:
    """Whether autograd, autocast, a tracer or a tensor subclass has to see the call."""
    tensors = _tensors(arguments)
    return torch_is_watching(_wants_gradient(tensors)) or _any_unusual(tensors)


def _any_unusual(tensors: list[Tensor]) -> bool:
    return any(type(x) not in PLAIN or x.is_meta for x in tensors)


def _tensors(arguments: Arguments) -> list[Tensor]:
    named = (*arguments[:-2], arguments.offsets, *(arguments.extras if isinstance(arguments.extras, Extras) else ()))
    return [x.data if isinstance(x, Packed) else x for x in named if x is not None and isinstance(x, (Tensor, Packed))]


def _wants_gradient(tensors: list[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in tensors)


def _autocast(arguments: Arguments) -> Arguments:
    if arguments.out is not None:
        return arguments  # as in torch
    a, b, c, bias = layer.autocast(arguments.precision, arguments.a, arguments.b, arguments.c, arguments.bias)
    return Arguments(a, b, c, arguments.alpha, arguments.beta, bias, *arguments[6:])


def _through(call: Callable[..., Any], arguments: Arguments, backend: str, transformed: bool) -> Tensor:
    """Run one of the operator's forms, and copy its results into the tensors that the caller gave."""
    extras, for_backward = arguments.extras, _wants_gradient(_tensors(arguments))
    for name, x in (("out", arguments.out), ("bias_grad", extras.bias_grad)):
        if for_backward and x is not None:
            raise ValueError(f"{name}= does not go with autograd, and an argument requires grad")
    # Under vmap a tensor does not show that it requires grad.
    results = list(call(*operator.flatten(arguments, backend, for_backward or transformed)))
    if extras.bias_grad is not None:
        _write("bias_grad", extras.bias_grad, results.pop())
    if extras.amax is not None:
        extras.amax.copy_(results.pop())
    if extras.aux is not None and not extras.gradient:
        _write("aux", extras.aux, results.pop())
    return results[0] if arguments.out is None else _write("out", arguments.out, results[0])


def _write(name: str, target: Tensor, value: Tensor) -> Tensor:
    if target.shape != value.shape:
        raise ValueError(f"{name} has the shape {tuple(target.shape)}, but must have {tuple(value.shape)}")
    return target.copy_(value)
