"""`linear`, and moving a model's layers onto it."""

from __future__ import annotations

from functools import cache
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling

from tritongemm.runtime.dispatch import gemm
from tritongemm.runtime.execution import check_backend
from tritongemm.runtime.layer import Form, Options, as_given, as_linear, layer


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    precision: str | None = None,
    backend: str = "auto",
) -> Tensor:
    """activation(F.linear(input, weight, bias)), in one kernel. The options are `gemm`'s."""
    if not is_compiling():
        found = layer(as_linear, input, weight, bias, Options(activation, None, precision, backend))
        if found is not None:
            return found
    return gemm(*as_linear(input, weight), bias=bias, activation=activation, precision=precision, backend=backend)


class Swapped(nn.Module):
    """Comes before a layer's own class, and replaces only its `forward`."""

    original: Any  # the layer's own class
    form: Form
    gemm_options: Options

    def forward(self, input: Tensor) -> Tensor:
        form, options = type(self).form, self.gemm_options
        if not is_compiling():
            # Module.__getattr__ takes half a microsecond. Pruning and FSDP move parameters out of this dict.
            own = self._parameters
            weight, bias = (own["weight"], own["bias"]) if "weight" in own and "bias" in own else self.tensors()
            if (found := layer(form, input, weight, bias, options)) is not None:
                return found
        weight, bias = self.tensors()
        return gemm(*form(input, weight), bias=bias, backend=options.backend)

    def tensors(self) -> tuple[Any, Any]:
        return self.weight, self.bias

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank_layer, (self.original,), self.__getstate__()


def _form_of(kind: type) -> Form | None:
    """Subclasses are left alone: a quantised or sharded layer's weight may be anything."""
    if kind is nn.Linear:
        return as_linear
    # Hugging Face's Conv1D, which GPT-2 uses, is a linear layer with a weight of (in, out).
    return as_given if (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D") else None


@cache
def _swapped_class(kind: Any) -> type[Swapped]:
    return type(f"Triton{kind.__name__}", (Swapped, kind), {"original": kind, "form": _form_of(kind)})


def _blank_layer(kind: Any) -> Swapped:
    return object.__new__(_swapped_class(kind))


def swap_linears(model: nn.Module, *, backend: str = "auto") -> nn.Module:
    """Move a model's nn.Linear and Hugging Face Conv1D layers onto `gemm`, in place, and return the model.

    The modules, their parameters and their hooks stay the same objects, so the state_dict, tied weights and an
    optimizer are not affected.
    """
    check_backend(backend)
    for module in model.modules():
        kind: Any = type(module)
        if _form_of(kind):
            module.__class__ = _swapped_class(kind)
        if isinstance(module, Swapped):
            module.gemm_options = Options(backend=backend)
    return model


def restore_linears(model: nn.Module) -> nn.Module:
    """Undo `swap_linears`."""
    for module in model.modules():
        if isinstance(module, Swapped) and type(module) is _swapped_class(module.original):
            del module.gemm_options
            module.__class__ = module.original
    return model
