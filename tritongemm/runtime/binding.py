"""Launching a compiled kernel on the GPU, with as little host work as Triton allows."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from triton import TritonError
from triton.compiler import CompiledKernel
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime import driver

from tritongemm.core import Target
from tritongemm.runtime.launch import RUNTIME, Descriptor, Integer, Launch, Number, Pointer, leaves, map_leaves

Bound = Callable[[int, Sequence[Any]], None]  # takes the stream, and the call's values by Slot

_DESCRIPTOR_TYPES = ["nvTmaDesc", "i32", "i32", "i32", "i64", "i64", "i64"]
_TRITON_36_ARGUMENTS = "iiiKKppOOOOOO"
_TENSOR_MAP_TF32 = 11  # CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
_SAME_SIZE = {8: torch.uint8, 16: torch.float16, 32: torch.float32}
_loaded: dict[tuple[Any, ...], tuple[CompiledKernel, Any]] = {}


def bind(launch: Launch, target: Target, device: int) -> Bound:
    """Compile and load the kernel if this device lacks it, and fix all of its arguments but the call's values."""
    key = (launch.identity, device)
    if key not in _loaded:
        compiled = launch.compile(target)
        # Of threads that meet here, all take the first one's kernel: Triton unloads those that nothing holds.
        _loaded.setdefault(key, (compiled, _load(launch, compiled)))
    compiled, launcher = _loaded[key]
    return _public(launch, compiled) if launcher is None else _direct(launch, compiled, launcher)


def loaded_kernels() -> int:
    return len(_loaded)


def flat_launcher(launch: Launch, compiled: CompiledKernel) -> Any:
    """A launcher that takes the run-time leaves in a row. Triton 3.6 builds one in C for each new row of types."""
    types: list[str] = []
    for _, leaf in leaves(launch.arguments):
        if type(leaf) in RUNTIME:
            # A launcher treats all pointers alike, so naming them alike lets kernels share one.
            types += _DESCRIPTOR_TYPES if type(leaf) is Descriptor else ["*i8" if type(leaf) is Pointer else leaf.type]
    metadata = SimpleNamespace(**compiled.metadata._asdict() | {"tensordesc_meta": None})
    return driver.active.launcher_cls(SimpleNamespace(signature=dict(enumerate(types))), metadata)


def _load(launch: Launch, compiled: CompiledKernel) -> Any:
    """Load the kernel, and give its flat launcher; or None, if this Triton's private interfaces have moved."""
    try:
        launcher = flat_launcher(launch, compiled)
        if getattr(compiled.metadata, "tensordesc_meta", None):
            _descriptor_encoder()
        # Loading also builds a launcher for the source's signature: let that be a trivial one.
        source, compiled.src = compiled.src, SimpleNamespace(signature={})
        metadata = compiled.metadata
        if getattr(metadata, "tensordesc_meta", None):
            compiled.metadata = metadata._replace(tensordesc_meta=None)
        try:
            compiled._init_handles()
        finally:
            compiled.src, compiled.metadata = source, metadata
    except TritonError:
        raise  # the kernel does not fit the GPU
    except Exception:
        return None  # the public launch loads it again, and so raises whatever is a real fault
    return launcher


@functools.cache
def _descriptor_encoder() -> Callable[[Any, Any], list[Any]]:
    from triton.backends.nvidia.driver import make_tensordesc_arg

    spare = [None] * (len(inspect.signature(make_tensordesc_arg).parameters) - 2)
    return lambda descriptor, metadata: make_tensordesc_arg(descriptor, metadata, *spare)


def _host_descriptor(leaf: Descriptor, address: int) -> TensorDescriptor:
    base = SimpleNamespace(data_ptr=lambda: address, dtype=_SAME_SIZE[leaf.layout.element_bitwidth])
    descriptor = TensorDescriptor(base, list(leaf.shape), list(leaf.strides), list(leaf.block), leaf.layout)
    descriptor.round_f32_to_tf32 = leaf.rounds
    return descriptor


def _tensor_maps(leaf: Descriptor, metadata: Any) -> Callable[[int], Any]:
    """Encoding a descriptor takes microseconds, and torch's allocator brings the same addresses back."""
    if leaf.rounds:
        metadata = metadata | {"elem_type": _TENSOR_MAP_TF32}  # Triton 3.6 has no option for it
    if leaf.box:
        metadata = metadata | {"block_size": list(map(min, leaf.box, metadata["block_size"]))}

    @functools.lru_cache(256)
    def encode(address: int) -> Any:
        descriptor = _host_descriptor(leaf, address)
        try:
            return _descriptor_encoder()(descriptor, metadata)[0]
        except RuntimeError:
            torch.cuda.mem_get_info()  # encoding needs a context, which a new thread gets only on demand
            return _descriptor_encoder()(descriptor, metadata)[0]

    return encode


def _direct(launch: Launch, compiled: CompiledKernel, launcher: Any) -> Bound:
    fixed: list[Any] = [launch.programs, 1, 1, None, compiled.function]
    if getattr(inspect.getmodule(launcher), "_BASE_ARGS_FORMAT", None) == _TRITON_36_ARGUMENTS:
        fixed += [launcher.launch_cooperative_grid, launcher.launch_pdl, None, None]
        launcher = launcher.launch
    fixed += [compiled.packed_metadata, None, None, None]
    patches: list[tuple[int, int, int]] = []
    maps: list[tuple[int, int, int, Callable[[int], Any]]] = []
    encoders: dict[str, Callable[[int], Any]] = {}
    for _, leaf in leaves(launch.arguments):
        if type(leaf) is Descriptor:
            encode = encoders.setdefault(repr(leaf), _tensor_maps(leaf, compiled.metadata.tensordesc_meta[len(maps)]))
            maps.append((len(fixed), int(leaf.pointer.slot), leaf.pointer.offset, encode))
            fixed += [None, *leaf.shape, *leaf.strides]
        elif type(leaf) in (Pointer, Number):
            patches.append((len(fixed), int(leaf.slot), getattr(leaf, "offset", 0)))
            fixed.append(None)
        elif type(leaf) is Integer:
            fixed.append(leaf.value)

    def run(stream: int, values: Sequence[Any]) -> None:
        arguments = fixed.copy()
        arguments[3] = stream
        for place, slot, offset in patches:
            arguments[place] = values[slot] + offset
        for place, slot, offset, encode in maps:
            arguments[place] = encode(values[slot] + offset)
        launcher(*arguments)

    return run


def value_of(leaf: Any, values: Sequence[Any]) -> Any:
    if type(leaf) is Descriptor:
        return _host_descriptor(leaf, value_of(leaf.pointer, values))
    if type(leaf) in (Pointer, Number):
        return values[leaf.slot] + getattr(leaf, "offset", 0)
    return leaf.public or leaf.value if type(leaf) is Integer else leaf


def _public(launch: Launch, compiled: CompiledKernel) -> Bound:
    try:
        runner = compiled[launch.programs, 1, 1]
    except AssertionError as error:  # Triton 3.6's takes no descriptor inside a tuple
        raise RuntimeError("Triton's public launch cannot pass this kernel's arguments") from error
    return lambda stream, values: runner(
        *map_leaves(lambda leaf: value_of(leaf, values), launch.arguments), stream=stream
    )
