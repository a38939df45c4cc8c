"""Gluon calls that Triton renamed after 3.6. The old names still exist there and raise, so the new ones come first."""

from triton.experimental.gluon.language import shared_memory_descriptor as Shared
from triton.experimental.gluon.language.nvidia.hopper import tma

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
reinterpret = getattr(Shared, "reinterpret", None) or Shared._reinterpret
