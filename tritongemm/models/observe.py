"""A dispatch mode that reports each GEMM that torch runs, as a Problem."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tritongemm.core import Problem
from tritongemm.core.tiling import cdiv

Reader = Callable[..., dict[str, Any]]  # from an operator's arguments to gemm's


def _product(a: Tensor, b: Tensor, *_: Any, **__: Any) -> dict[str, Any]:
    return {"a": a, "b": b}


def _sum(c: Tensor, a: Tensor, b: Tensor, *_: Any, beta: Any = 1, alpha: Any = 1, **__: Any) -> dict[str, Any]:
    addend = "bias" if c.ndim == 1 and b.ndim > 1 and beta == 1 else "c"
    return {"a": a, "b": b, addend: c, "alpha": alpha, "beta": beta}


def _activated(*given: Any, use_gelu: bool = False, **options: Any) -> dict[str, Any]:
    return _sum(*given, **options) | {"activation": "gelu_tanh" if use_gelu else "relu"}


def _scaled(a: Tensor, b: Tensor, scale_a: Any, scale_b: Any, bias: Any = None, *_: Any, **__: Any) -> dict[str, Any]:
    def on_grid(scale: Tensor, rows: int) -> Tensor:
        """torch takes MX scales padded and swizzled, and gemm takes them as a plain grid."""
        k = a.shape[1] * (2 if a.dtype is torch.float4_e2m1fn_x2 else 1)
        return scale.new_empty(rows, cdiv(k, 32))

    if scale_a.dtype is torch.float8_e8m0fnu:
        scale_a, scale_b = on_grid(scale_a, a.shape[0]), on_grid(scale_b, b.shape[1]).T
    return {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "bias": bias}


def _scaled_v2(a: Tensor, b: Tensor, *given: Any, **_: Any) -> dict[str, Any]:
    scales_a, _, _, scales_b, _, _, bias = given[:7]
    return _scaled(a, b, scales_a[0], scales_b[0], bias)


def _grouped(a: Tensor, b: Tensor, offsets: Any = None, *_: Any, **__: Any) -> dict[str, Any]:
    return {"a": a, "b": b, "offsets": offsets}


_READERS: dict[str, Reader] = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::mv", "aten::_int_mm"), _product),
    **dict.fromkeys((f"aten::{name}{end}" for name in ("addmm", "baddbmm", "addmv") for end in ("", "_")), _sum),
    "aten::_addmm_activation": _activated,
    "aten::_scaled_mm": _scaled,
    "aten::_scaled_mm_v2": _scaled_v2,
    "aten::_grouped_mm": _grouped,
}
_LOWERING = torch._C.DispatchKey.CompositeImplicitAutograd
_OURS = "tritongemm::gemm"
# Autograd lowers these to the operators above. Under inference_mode they arrive whole.
_COMPOSITES = {
    f"aten::{name}"
    for name in ("linear", "matmul", "linalg_matmul", "einsum", "tensordot", "inner", "linalg_multi_dot")
}


class _EagerStance:
    """Compiled code runs eagerly while any thread is inside. torch's own setting is one for the whole process."""

    def __init__(self) -> None:
        self._lock, self._inside, self._stance = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._stance.close()


eager_stance = _EagerStance()


class Observer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, report: Callable[[Problem], None]) -> None:
        super().__init__()
        self.report = report

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.name().partition(".")[0], kwargs or {}
        if any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # a subclass, such as DTensor, comes back with the tensors that are multiplied
        if name in _COMPOSITES and func.has_kernel_for_dispatch_key(_LOWERING):
            with self:
                return func._op_dk(_LOWERING, *args, **kwargs)
        result = func(*args, **kwargs)
        if name in _READERS or name == _OURS:
            try:
                problem = _problem(name, args, kwargs, result)
            except Exception as error:  # whatever it is, the program has to go on
                warnings.warn(f"tritongemm did not capture a call of {name}: {error}", stacklevel=1)
            else:
                if problem.flops:
                    self.report(problem)
        return result


def _problem(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Problem:
    # Imported late, so that a captured program can set Triton's variables before Triton is loaded.
    from tritongemm.runtime.arguments import Arguments
    from tritongemm.runtime.blank import call_of
    from tritongemm.runtime.operator import unflatten
    from tritongemm.runtime.packed import as_operand

    if name == _OURS:
        arguments = unflatten(*args)[0]
    else:
        named = _READERS[name](*args, **kwargs)
        arguments = Arguments(as_operand(named.pop("a")), as_operand(named.pop("b")), out_dtype=result.dtype, **named)
    return call_of(arguments).problem
