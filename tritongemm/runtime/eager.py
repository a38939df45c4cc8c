"""Whether a call can launch at once, or has to go through torch's dispatcher."""

from __future__ import annotations

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling

_autocast = torch._C._is_any_autocast_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_transforms = torch._C._are_functorch_transforms_active
_grad_enabled = torch.is_grad_enabled


def torch_is_watching(requires_grad: bool) -> bool:
    return bool(
        is_compiling()
        or (requires_grad and _grad_enabled())
        or _autocast()
        or _dispatch_modes()
        or _transforms()
        or forward_ad._current_level >= 0
    )
