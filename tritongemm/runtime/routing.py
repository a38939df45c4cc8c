"""The way that a call takes through torch. The operator costs tens of microseconds, so eager calls go around it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

from tritongemm.runtime import dispatch, gradients, operator
from tritongemm.runtime.arguments import Arguments, Extras, torch_dtype
from tritongemm.runtime.checks import check, out_type, result_shape, torch_precision
from tritongemm.runtime.copies import through_copies
from tritongemm.runtime.eager import torch_is_watching
from tritongemm.runtime.matrix import Slot
from tritongemm.runtime.packed import Packed, as_operand
from tritongemm.runtime.plan import NoScratch, Plan
from tritongemm.runtime.tables import plans
from tritongemm.runtime.values import call_values, signature

_PLAIN = (Tensor, Parameter)
_BIAS, _AUX, _ALPHA = (slot - Slot.C for slot in (Slot.BIAS, Slot.AUX, Slot.ALPHA))
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_autocasting, _transforming = torch._C._is_any_autocast_enabled, torch._C._are_functorch_transforms_active
_dispatch_modes, _jit_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing


def route(arguments: Arguments, backend: str) -> Tensor:
    if is_compiling():
        return _through_operator(_autocast(arguments), backend)
    a, b, c, alpha, _, bias, _, scale_a, scale_b, scale_out, out, _, _, extras, offsets = arguments
    layer = (
        c is scale_a is scale_b is scale_out is out is offsets is None
        and type(a) in _PLAIN
        and type(b) in _PLAIN
        and (bias is None or type(bias) in _PLAIN)
        and type(alpha) is float
        and type(extras) is Extras
        and extras.scale_c is extras.aux is extras.amax is extras.bias_grad is None
        and not (torch_is_watching(False) or _jit_tracing() or a.is_meta)
    )
    if layer:
        if torch.is_grad_enabled() and (
            a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
        ):
            found = _apply(a, b, bias, arguments, backend)
            return found if arguments.activation is None else found[0]
        return _run_layer(arguments, backend)
    if _autocasting():
        arguments = _autocast(arguments)
        with torch._C._DisableAutocast():
            return route(arguments, backend)
    transformed = _transforming() or forward_ad._current_level >= 0
    tensors = _tensors(arguments)
    watched = transformed or _dispatch_modes() or _jit_tracing() or _wants_gradient(tensors)
    if not watched and all([type(x) in _PLAIN and not x.is_meta for x in tensors]):
        return dispatch.run(arguments, backend)
    check(_whole(arguments))
    return _through_operator(arguments, backend, transformed)


def needs_torch(arguments: Arguments) -> bool:
    """Whether autograd, autocast or a tracer has to see the call."""
    return torch_is_watching(_wants_gradient(_tensors(arguments)))


def _tensors(arguments: Arguments) -> list[Tensor]:
    extras = arguments.extras if isinstance(arguments.extras, Extras) else ()
    return [x.data if isinstance(x, Packed) else x for x in (*arguments, *extras) if isinstance(x, (Tensor, Packed))]


def _wants_gradient(tensors: list[Tensor]) -> bool:
    return torch.is_grad_enabled() and any([x.requires_grad for x in tensors])


def _autocast(arguments: Arguments) -> Arguments:
    """As for torch.matmul, a call with `out` is left alone. So is one that names its precision."""
    a = arguments.a
    if not isinstance(a, Tensor) or a.is_meta or arguments.out is not None or arguments.precision is not None:
        return arguments
    device = "cuda" if a.is_cuda else a.device.type
    if not torch.is_autocast_enabled(device):
        return arguments
    dtype = torch.get_autocast_dtype(device)
    a, b, c, bias = [
        x.to(dtype) if isinstance(x, Tensor) and x.dtype is not dtype and x.dtype in _AUTOCAST_TYPES else x
        for x in (a, arguments.b, arguments.c, arguments.bias)
    ]
    return Arguments(a, b, c, arguments.alpha, arguments.beta, bias, *arguments[6:])


def _through_operator(arguments: Arguments, backend: str, transformed: bool = False) -> Tensor:
    extras, for_backward = arguments.extras, _wants_gradient(_tensors(arguments))
    for name, x in (("out", arguments.out), ("bias_grad", extras.bias_grad)):
        if for_backward and x is not None:
            raise ValueError(f"{name}= does not go with autograd, and an argument requires grad")
    # Under vmap a tensor does not show that it requires grad.
    flat = operator.flatten(arguments, backend, for_backward or transformed)
    out, *sides = operator.Transformable.apply(*flat) if transformed else operator.OPERATOR(*flat)
    if extras.bias_grad is not None:
        _write("bias_grad", extras.bias_grad, sides.pop())
    if extras.amax is not None:
        extras.amax.copy_(sides.pop())
    if extras.aux is not None and not extras.gradient:
        _write("aux", extras.aux, sides.pop())
    return out if arguments.out is None else _write("out", arguments.out, out)


def _write(name: str, target: Tensor, value: Tensor) -> Tensor:
    if target.shape != value.shape:
        raise ValueError(f"{name} has the shape {tuple(target.shape)}, but must have {tuple(value.shape)}")
    return target.copy_(value)


def _run_layer(arguments: Arguments, backend: str, aux: Tensor | None = None) -> Tensor:
    """`run` for a call whose only tensors are a, b, a bias and a new `aux`. Their key is quick to build."""
    a, b, _, alpha, beta, bias, activation, _, _, _, _, out_dtype, precision, extras, _ = arguments
    try:
        a_address, b_address, bias_address = a.data_ptr(), b.data_ptr(), 0 if bias is None else bias.data_ptr()
        setting = precision or (a.dtype is torch.float32 or b.dtype is torch.float32) and torch_precision()
        tensors = signature(a, a_address), signature(b, b_address), bias is None or signature(bias, bias_address)
        key = tensors, aux is None, alpha == 1, alpha == 0, beta, activation, extras, out_dtype, setting, backend
        known = plans.get(key)
    except (RuntimeError, TypeError):
        return dispatch.run(_whole(arguments, aux), backend)  # its checks name the fault
    if known is None:
        whole = _whole(arguments, aux)
        known = dispatch.find_plan((key,), whole, backend), call_values(whole)[2:]
        dispatch.remember(key, known, a.device)
    plan, values = known[0], known[1].copy()
    if type(plan) is Plan:
        values[_BIAS], values[_AUX], values[_ALPHA] = bias_address, 0 if aux is None else aux.data_ptr(), alpha
        try:
            return plan.run(a_address, b_address, None, values)
        except NoScratch:
            pass
    elif plan is not through_copies:
        return plan(_whole(arguments, aux))
    return dispatch.run(_whole(arguments, aux), backend)


def _whole(arguments: Arguments, aux: Tensor | None = None) -> Arguments:
    whole = Arguments(as_operand(arguments.a), as_operand(arguments.b), *arguments[2:])
    return whole if aux is None else whole._replace(extras=arguments.extras._replace(aux=aux))


class _Layer(torch.autograd.Function):
    """Autograd for the calls that `_run_layer` takes. With an activation, its input is a second output."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, arguments: Arguments, backend: str) -> Any:
        needs, aux = ctx.needs_input_grad, None
        if arguments.activation is not None:
            whole = _whole(arguments)
            aux = a.new_empty(result_shape(whole), dtype=torch_dtype(out_type(whole)))
            ctx.set_materialize_grads(False)
        out = _run_layer(arguments, backend, aux)
        ctx.save_for_backward(a if needs[1] else None, b if needs[0] else None, aux)
        ctx.kept = arguments[3:5], arguments[6:], gradients.forms_of(a, b), backend
        return out if aux is None else (out, aux)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (a, b, aux), (numbers, options, forms, backend) = ctx.saved_tensors, ctx.kept
        arguments = Arguments(a, b if b is None else as_operand(b), None, *numbers, None, *options)
        # The last two inputs are no tensors, so they stand for a c and an alpha that need no gradient.
        return tuple(gradients.gradients(arguments, forms, ctx.needs_input_grad, backend, aux, *grads))


# Function.apply spends microseconds on functorch, which `route` has already ruled out.
_apply = super(torch.autograd.Function, _Layer).apply  # type: ignore[misc]
