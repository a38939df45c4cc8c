"""One kernel launch as data, and its compilation for any target.

A Launch's arguments are the kernel's own named tuples. The leaves below are passed at run time, and say exactly what
the compiler may assume of them. Any other leaf is a constant. So a kernel compiles the same with a GPU and without.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource

from tritongemm.core import Target
from tritongemm.kernels.epilogue import sum_rows
from tritongemm.kernels.hopper import hopper_gemm
from tritongemm.kernels.narrow import narrow_gemm
from tritongemm.kernels.portable import marked_gemm, portable_gemm
from tritongemm.kernels.prepare import prepare, settle
from tritongemm.kernels.thin import thin_gemm
from tritongemm.runtime.matrix import Slot


@dataclass(slots=True)
class Integer:
    value: int
    multiple: int = 1
    wide: bool = False
    public: int | None = None  # its value in Triton's public launch, where that differs

    @property
    def type(self) -> str:
        return "i64" if self.wide else "i32"


@dataclass(slots=True)
class Number:
    slot: Slot
    type: str


@dataclass(slots=True)
class Pointer:
    slot: Slot
    element: str  # Triton's short name of the type
    offset: int = 0
    multiple: int = 1  # in bytes
    near: bool = False  # all that is reached through it lies within 2 GB, so AMD's buffer loads apply

    @property
    def type(self) -> str:
        return f"*{self.element}"


@dataclass(slots=True)
class Descriptor:
    """A TMA descriptor of a batch of row-major matrices."""

    pointer: Pointer
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    block: tuple[int, int, int]
    rounds: bool = False  # fp32 to TF32, as it loads
    box: tuple[int, int, int] | None = None  # a part of the block to stop at. The public launch cannot

    @property
    def layout(self) -> Any:
        return _shared_layout(self.pointer.element, self.block)

    @property
    def type(self) -> str:
        return f"tensordesc<{self.pointer.element}{list(self.block)},{self.layout!r}>"


RUNTIME = (Integer, Number, Pointer, Descriptor)


@functools.cache
def _shared_layout(element: str, block: tuple[int, ...]) -> Any:
    return gl.NVMMASharedLayout.get_default_for(list(block), tl.dtype(_LONG_NAMES.get(element, element)))


_LONG_NAMES = {"i8": "int8", "u8": "uint8", "i16": "int16", "i32": "int32"}


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, tuple):
        return function(tree)
    mapped = [map_leaves(function, branch) for branch in tree]
    return tuple(mapped) if type(tree) is tuple else type(tree)(*mapped)


def leaves(tree: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    for index, branch in enumerate(tree):
        if isinstance(branch, tuple):
            yield from leaves(branch, (*path, index))
        else:
            yield (*path, index), branch


def _assumptions(leaf: Any) -> Any:
    if type(leaf) in RUNTIME:
        return leaf.type, getattr(leaf, "multiple", 1), getattr(leaf, "near", False)
    return leaf.name if isinstance(leaf, tl.dtype) else leaf


@functools.cache
def _hash_kernels() -> list[str]:
    """A kernel's hash depends on which others Triton hashed before. A fixed order lets processes share a cache."""
    kernels = (portable_gemm, marked_gemm, hopper_gemm, thin_gemm, narrow_gemm, prepare, settle, sum_rows)
    return [kernel.cache_key for kernel in kernels]


@dataclass
class Launch:
    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @functools.cached_property
    def identity(self) -> tuple[Any, ...]:
        """Equal for launches that share one compiled kernel. Its repr is the same in every process."""
        return self.kernel.fn.__name__, map_leaves(_assumptions, self.arguments), tuple(self.options.items())

    def compile(self, target: Target) -> CompiledKernel:
        _hash_kernels()
        types = map_leaves(lambda leaf: leaf.type if type(leaf) in RUNTIME else "constexpr", self.arguments)
        constants, attributes = {}, {}
        for path, leaf in leaves(self.arguments):
            if type(leaf) not in RUNTIME:
                constants[path] = leaf
            elif type(leaf) in (Integer, Pointer):
                near = [["tt.pointer_range", 32]] if getattr(leaf, "near", False) else []
                attributes[path] = [["tt.divisibility", leaf.multiple], *near]
        source_type = GluonASTSource if self.kernel.is_gluon() else ASTSource
        source = source_type(self.kernel, dict(zip(self.kernel.arg_names, types, strict=True)), constants, attributes)
        backend = ("hip", target.name) if target.is_amd else ("cuda", int(target.name.removeprefix("sm_")))
        options = {"enable_fp_fusion": True, "sanitize_overflow": False, **self.options}
        return triton.compile(source, target=GPUTarget(*backend, target.wave_size), options=options)
