"""Whether a call can launch at once, or has to go through torch's dispatcher."""

from __future__ import annotations

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_compiling

PLAIN = (Tensor, torch.nn.Parameter)
is_autocasting = torch._C._is_any_autocast_enabled
_dispatch_modes, _jit_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
_function_modes, _is_included = torch._C._len_torch_function_stack, torch._C._dispatch_tls_is_dispatch_key_included
_transforming = torch._C._are_functorch_transforms_active


def is_transformed() -> bool:
    return _transforming() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether anything but autograd and autocast is watching."""
    return (
        _dispatch_modes() > 0
        or _transforming()
        or forward_ad._current_level >= 0
        or _jit_tracing()
        or (_function_modes() > 0 and _is_included(torch._C.DispatchKey.PreDispatch))  # export's tracer
    )


def escapes_guards() -> bool:
    """Whether something may be watching that torch's tensor guards do not notice."""
    return is_compiling() or _dispatch_modes() > 0 or _function_modes() > 0 or forward_ad._current_level >= 0


def torch_is_watching(requires_grad: bool) -> bool:
    return is_compiling() or (requires_grad and is_grad_enabled()) or is_autocasting() or is_traced()
