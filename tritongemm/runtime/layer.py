"""The eager path of a layer: a, b, and perhaps a bias, an activation and scales.

Training and decode are bound by the host, so this path skips the torch operator, and once it has a call's plan it
makes no views either: a transposed matrix has the same address.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled

from tritongemm.runtime import execution, gradients
from tritongemm.runtime.arguments import Arguments, Extras, torch_dtype
from tritongemm.runtime.checks import out_type, result_shape, torch_precision
from tritongemm.runtime.copies import through_copies
from tritongemm.runtime.eager import PLAIN, is_autocasting, is_traced, torch_is_watching
from tritongemm.runtime.matrix import Slot
from tritongemm.runtime.packed import Packed, as_operand
from tritongemm.runtime.plan import NoScratch, Plan
from tritongemm.runtime.tables import plans
from tritongemm.runtime.values import FOLLOW_PRECISION, call_values, signature

_BIAS, _AUX, _SCALE_A, _SCALE_B = (slot - Slot.C for slot in (Slot.BIAS, Slot.AUX, Slot.SCALE_A, Slot.SCALE_B))
_FLOATS = (torch.bfloat16, torch.float32, torch.float16)

Form = Callable[[Tensor, Tensor], tuple[Any, Any]]  # from two tensors to the operands
Scales = tuple[Tensor | None, Tensor | None] | None


def as_given(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x, y


def as_linear(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if not isinstance(weight, Tensor):
        raise TypeError(f"weight must be a Tensor, not {type(weight).__name__}")
    if weight.ndim > 2:
        raise ValueError(f"weight has the shape {tuple(weight.shape)}, but must be (out_features, in_features)")
    return x, weight.t()


def over_rows(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return gradients.as_rows(x).T, gradients.as_rows(y)


@cache
def _as_packed(of_x: Any, of_y: Any) -> Form:
    """Each is None, or the type and the axis of a Packed operand."""
    return lambda x, y: (Packed(x, *of_x) if of_x else x, Packed(y, *of_y) if of_y else y)


def backward_products(form: Form, x: Tensor, y: Tensor, grad: Tensor) -> tuple[tuple[Form, Tensor, Tensor], ...]:
    """The products that are the gradients of x and of a matrix y."""
    if form is as_linear:
        return (as_given, grad, y), (over_rows, grad, x)
    return (as_linear, grad, y), (over_rows, x, grad)


class Options(NamedTuple):
    activation: str | None = None
    out_dtype: torch.dtype | None = None
    precision: Any = None
    backend: str = "auto"


def autocast(precision: Any, first: Any, *others: Any) -> tuple[Any, ...]:
    """The tensors as autocast has them. A call that names its precision is left alone."""
    device = None if not isinstance(first, Tensor) or first.is_meta else "cuda" if first.is_cuda else first.device.type
    if device is None or precision is not None or not torch.is_autocast_enabled(device):
        return first, *others
    dtype = torch.get_autocast_dtype(device)
    return tuple([x.to(dtype=dtype) if isinstance(x, Tensor) and x.dtype in _FLOATS else x for x in (first, *others)])


def layer(form: Form, x: Any, y: Any, bias: Any, options: Options) -> Tensor | None:
    """The layer's output, or None if the call is not for this path."""
    if type(x) not in PLAIN or type(y) not in PLAIN or not (bias is None or type(bias) in PLAIN) or is_traced():
        return None
    if is_autocasting():
        x, y, bias = autocast(options.precision, x, y, bias)
    if is_grad_enabled() and (x.requires_grad or y.requires_grad or (bias is not None and bias.requires_grad)):
        outputs = _apply(x, y, bias, form, options)
        return outputs if options.activation is None else outputs[0]
    return _run(form, x, y, bias, options)


def scaled_layer(a: Any, b: Any, bias: Any, scale_a: Any, scale_b: Any, options: Options) -> Tensor | None:
    """The same with scales that are tensors, for a call that nothing of torch's has to see."""
    x, of_x = (a.data, (a.dtype, a.axis)) if type(a) is Packed else (a, None)
    y, of_y = (b.data, (b.dtype, b.axis)) if type(b) is Packed else (b, None)
    requires_grad = False
    for each in (x, y, bias, scale_a, scale_b):
        if type(each) in PLAIN:
            requires_grad |= each.requires_grad
        elif each is not None:
            return None
    if x is None or y is None or x.is_meta or torch_is_watching(requires_grad):
        return None
    return _run(_as_packed(of_x, of_y), x, y, bias, options, None, (scale_a, scale_b))


def arguments_of(
    form: Form, x: Tensor, y: Tensor, bias: Any, options: Options, aux: Any = None, scales: Scales = None
) -> Arguments:
    (a, b), (activation, out_dtype, precision, _) = map(as_operand, form(x, y)), options
    scale_a, scale_b = scales or (None, None)
    return Arguments(
        a,
        b,
        bias=bias,
        activation=activation,
        scale_a=scale_a,
        scale_b=scale_b,
        out_dtype=out_dtype,
        precision=precision,
        extras=Extras(aux=aux),
    )


def _run(
    form: Form, x: Tensor, y: Tensor, bias: Any, options: Options, aux: Any = None, scales: Scales = None
) -> Tensor:
    try:
        x_address, y_address, bias_address = x.data_ptr(), y.data_ptr(), 0 if bias is None else bias.data_ptr()
        key = (
            form,
            scales and tuple([each is None or signature(each, each.data_ptr()) for each in scales]),
            signature(x, x_address),
            signature(y, y_address),
            bias is None or signature(bias, bias_address),
            options,
            aux is None,
            (x.dtype in FOLLOW_PRECISION or y.dtype is torch.float32) and torch_precision(),
        )
        known = plans.get(key)
    except (RuntimeError, TypeError):
        plan: Any = through_copies  # a sparse tensor or the like: the checks will name it
    else:
        plan, values = known or _find(key, arguments_of(form, x, y, bias, options, aux, scales), x, y, options.backend)
    if type(plan) is Plan:
        if bias is not None or aux is not None or scales:
            values = values.copy()
            values[_BIAS], values[_AUX] = bias_address, 0 if aux is None else aux.data_ptr()
            if scales:
                values[_SCALE_A], values[_SCALE_B] = [0 if each is None else each.data_ptr() for each in scales]
        try:
            return plan.run(x_address, y_address, None, values)
        except NoScratch:
            plan = through_copies
    arguments = arguments_of(form, x, y, bias, options, aux, scales)
    with torch._C._DisableAutocast():
        return execution.run(arguments, options.backend) if plan is through_copies else plan(arguments)


def _find(key: Any, arguments: Arguments, x: Tensor, y: Tensor, backend: str) -> tuple[Any, list[Any]]:
    plan = execution.find_plan((key,), arguments, backend)
    a_address, b_address, *values = call_values(arguments)
    if (a_address, b_address) != (x.data_ptr(), y.data_ptr()):
        plan = through_copies  # the form had to copy
    return execution.remember(key, (plan, values), x.device)


class _Layer(torch.autograd.Function):
    """With an activation, the kernel stores its input too, which is a second output."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, bias: Tensor | None, form: Form, options: Options) -> Any:
        needs, aux = ctx.needs_input_grad, None
        if options.activation is not None:
            arguments = arguments_of(form, x, y, bias, options)
            aux = x.new_empty(result_shape(arguments), dtype=torch_dtype(out_type(arguments)))
            ctx.set_materialize_grads(False)
        out = _run(form, x, y, bias, options, aux)
        ctx.save_for_backward(x if needs[1] else None, y if needs[0] else None, aux)
        ctx.kept = form, options, x.ndim, y.ndim, x.dtype, y.dtype, y.is_contiguous()
        return out if aux is None else (out, aux)

    @staticmethod
    def backward(ctx: Any, grad: Any, aux_grad: Any = None) -> Any:
        (x, y, aux), needs = ctx.saved_tensors, ctx.needs_input_grad
        form, options, x_ndim, y_ndim, x_dtype, y_dtype, y_is_contiguous = ctx.kept
        plain = aux is None and x_ndim >= y_ndim == 2 and y_is_contiguous and options.precision is None
        plain = plain and type(grad) in PLAIN
        if plain and x_dtype is y_dtype is grad.dtype and x_dtype in _FLOATS and not (is_grad_enabled() or is_traced()):
            grad = grad.contiguous()
            for_x, for_y = backward_products(form, x, y, grad)
            x_grad = _run(*for_x, None, options) if needs[0] else None
            y_grad = _run(*for_y, None, options) if needs[1] else None
            return x_grad, y_grad, grad if needs[2] else None, None, None

        turned = form is as_linear
        b = None if y is None else as_operand(y.t() if turned else y)
        arguments = Arguments(x, b, activation=options.activation, precision=options.precision)
        forms = gradients.Forms(x_ndim, y_ndim, x_dtype, y_dtype, y_is_contiguous == turned)
        # The last two inputs are no tensors, so in `needs` they stand for a c and an alpha that need no gradient.
        x_grad, y_grad, *rest = gradients.gradients(arguments, forms, needs, options.backend, aux, grad, aux_grad)
        return x_grad, y_grad.t() if turned and y_grad is not None else y_grad, *rest


# Function.apply spends microseconds on functorch, which `layer` has already ruled out.
_apply = super(torch.autograd.Function, _Layer).apply  # type: ignore[misc]
