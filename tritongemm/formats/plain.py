"""A problem as a plain dict, for YAML and JSON. Axes are torch's, and fields at their defaults are left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import lru_cache
from typing import Any

from tritongemm.core import ACTIVATIONS, DType, Epilogue, Problem, ProblemType, Scale, Storage
from tritongemm.core.dtypes import default_out_type
from tritongemm.formats import limits
from tritongemm.formats.values import choice, flag, integer, shown, unknown

Parse = Callable[[Any, str], Any]

_TYPE_OPTIONS = ("round_a", "round_b", "scale_a", "scale_b", "conjugate_a", "conjugate_b", "grouping", "epilogue")
_STORAGES = {"a_storage": "a", "b_storage": "b", "c_storage": "c", "out_storage": "out"}
_ALIASES = {"half": "fp16", "float": "fp32", "double": "fp64", "f16": "fp16", "f32": "fp32", "f64": "fp64"}
_shared_type = lru_cache(1024)(ProblemType)  # a long list has few types


def problem_to_dict(problem: Problem) -> dict[str, Any]:
    kind = problem.type
    data: dict[str, Any] = {"m": problem.m, "n": problem.n, "k": problem.k}
    if problem.batch != 1:
        data["batch"] = problem.batch
    if kind.a is kind.b is kind.out is default_out_type(kind.a, kind.b):
        data["dtype"] = kind.a.value
    else:
        data |= {"a_dtype": kind.a.value, "b_dtype": kind.b.value, "out_dtype": kind.out.value}
    data["layout"] = kind.layout
    data |= {name: value for name, value in _changed(kind).items() if name in _TYPE_OPTIONS}
    data |= {key: storage for key, name in _STORAGES.items() if (storage := _changed(getattr(problem, name)))}
    return data | ({"members": [list(member) for member in problem.members]} if problem.members else {})


def problem_from_dict(data: Mapping[str, Any]) -> Problem:
    """The inverse of `problem_to_dict`. Numbers and flags may be text. A bad entry raises ValueError."""
    given = _parsed(data, "a problem", _PROBLEM)
    for operand in ("a_dtype", "b_dtype"):
        if operand not in given and "dtype" in given:
            given[operand] = given["dtype"]
    if missing := [key for key in ("m", "n", "k", "a_dtype", "b_dtype") if key not in given]:
        raise ValueError(f"{'dtype' if 'dtype' in missing[0] else missing[0]} is missing")
    options = {name: given[name] for name in _TYPE_OPTIONS if name in given}
    for operand in "ab":
        if given[f"{operand}_dtype"] is DType.TF32:
            given[f"{operand}_dtype"], options[f"round_{operand}"] = DType.FP32, DType.TF32
    a, b, layout = given["a_dtype"], given["b_dtype"], given.get("layout", "NN")
    kind = _shared_type(
        a, b, given.get("out_dtype") or default_out_type(a, b), layout[1] == "N", layout[0] == "T", **options
    )
    members, batch = given.get("members", ()), given.get("batch", 1)
    if len(members) != (batch if kind.grouping == "list" else 0):
        raise ValueError("members go with 'grouping: list', and batch must be their count")
    storages = {name: given[key] for key, name in _STORAGES.items() if key in given}
    return Problem(kind, given["m"], given["n"], given["k"], batch, members=members, **storages)


def _changed(record: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = {f.name: value for f in fields(record) if (value := getattr(record, f.name)) != f.default}
    return {
        name: _changed(v) if isinstance(v, Scale | Epilogue) else v.value if isinstance(v, DType) else v
        for name, v in values.items()
    }


def _parsed(data: Any, name: str, parsers: Mapping[str, Parse]) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise ValueError(f"{name} must hold 'key: value' entries, not {shown(data)}")
    given = {str(key).lower(): value for key, value in data.items() if value is not None}
    if strays := [key for key in given if key not in parsers]:
        raise ValueError(unknown("key", strays[0], parsers))
    return {key: parsers[key](value, key) for key, value in given.items()}


def _record(kind: type, **parsers: Parse) -> Parse:
    return lambda data, name: kind(**_parsed(data, name, parsers))


def _one_of(*options: str) -> Parse:
    by_key = {option.lower(): option for option in options}
    return lambda value, name: choice(value, name, by_key)


def _dtype(value: object, name: str) -> DType:
    return DType.parse(_ALIASES.get(str(value).strip().lower(), str(value)[:60]))


def _size(value: object, name: str) -> int:
    return integer(value, name, 0, limits.SIZE)


def _members(value: object, name: str) -> tuple[tuple[int, ...], ...]:
    if not isinstance(value, list) or not all(isinstance(member, list) and len(member) == 3 for member in value):
        raise ValueError(f"{name} must be a list of [m, n, k], not {shown(value)}")
    return tuple(tuple(_size(size, "a member's size") for size in member) for member in value)


_PROBLEM: dict[str, Parse] = {
    **dict.fromkeys(("m", "n", "k", "batch"), _size),
    **dict.fromkeys(("dtype", "a_dtype", "b_dtype", "out_dtype", "round_a", "round_b"), _dtype),
    **dict.fromkeys(("scale_a", "scale_b"), _record(Scale, rows=_size, k=_size, dtype=_dtype)),
    **dict.fromkeys(("conjugate_a", "conjugate_b"), flag),
    **dict.fromkeys(_STORAGES, _record(Storage, leading=integer, offset=integer, batch_stride=integer)),
    "layout": _one_of("NN", "NT", "TN", "TT"),
    "grouping": _one_of("list", "rows"),
    "members": _members,
    "epilogue": _record(
        Epilogue,
        **{field.name: flag for field in fields(Epilogue) if field.default is False},
        bias=_one_of("m", "n"),
        bias_dtype=_dtype,
        alpha_vector=_one_of("m", "n"),
        activation=_one_of(*ACTIVATIONS),
        bias_grad=_one_of("a", "b", "out"),
    ),
}
