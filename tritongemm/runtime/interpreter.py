"""Running a launch on CPU tensors, in Triton's interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from tritongemm.kernels.parameters import Config, Schedule
from tritongemm.runtime.binding import Bound, value_of
from tritongemm.runtime.launch import RUNTIME, Integer, Launch, Pointer, map_leaves

_NUMPY = {"i32": np.int32, "i64": np.int64, "fp32": np.float32, "fp64": np.float64}


def _scalar(leaf: Any, values: Sequence[Any]) -> Any:
    if type(leaf) not in RUNTIME:
        return tl.constexpr(leaf) if isinstance(leaf, int) else leaf
    kind = tl.str_to_ty(leaf.type, None)
    data = np.array([value_of(leaf, values)], np.uint64 if type(leaf) is Pointer else _NUMPY[leaf.type])
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def _argument(argument: Any, values: Sequence[Any]) -> Any:
    if type(argument) is Config:
        return SimpleNamespace(**argument._asdict())  # the interpreter would turn a tuple's integers into tensors
    if type(argument) is Schedule:  # here a constant plus a tensor would be a constant
        argument = map_leaves(lambda leaf: Integer(leaf) if type(leaf) is int else leaf, argument)
    return map_leaves(lambda leaf: _scalar(leaf, values), argument)


def interpret(launch: Launch) -> Bound:
    patch_language = interpreter._patch_lang

    def run(_: int, values: Sequence[Any]) -> None:
        scopes: dict[tuple[bool, bool], Any] = {}

        def patch_once(function: Any) -> Any:
            # The interpreter patches the language anew for each call of a device function, which is most of its time.
            seen = function.__globals__.get("tl") is tl, function.__globals__.get("core") is tl.core
            if seen not in scopes:
                scopes[seen] = patch_language(function)
                # Triton 3.6 takes int() of a one-element array, which numpy 2.4 refuses.
                scopes[seen].set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
            return scopes[seen]

        with mock.patch.object(interpreter, "_patch_lang", patch_once), np.errstate(all="ignore"):
            launch.kernel[(launch.programs,)](*(_argument(argument, values) for argument in launch.arguments))

    return run
