"""The GPUs that are present, and torch's quickest ways to ask about them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import torch

from tritongemm.core import Target
from tritongemm.core.target import target_for_device


@cache
def target_of(device: int) -> Target:
    facts = torch.cuda.get_device_properties(device)
    name = facts.gcnArchName.split(":")[0] if torch.version.hip else f"sm_{facts.major}{facts.minor}"
    return target_for_device(name, facts.multi_processor_count)


def _public_empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


# The private forms are the ones that Inductor's generated code calls. Each saves a microsecond or more.
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)
empty_on_current_device: Callable[..., torch.Tensor] = getattr(
    torch._C._dynamo.guards, "_empty_strided_cuda", _public_empty
)
_get_precision = getattr(torch._C, "_get_fp32_precision_getter", lambda *_: torch.backends.cuda.matmul.fp32_precision)
matmul_precision: Callable[[], str] = partial(_get_precision, "cuda", "matmul")
