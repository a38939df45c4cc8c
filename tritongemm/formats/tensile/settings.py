"""GlobalParameters: the values, validation and timing of a run."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from tritongemm.core import DType, InputError
from tritongemm.formats import document
from tritongemm.formats.document import Section, Value
from tritongemm.formats.tensile import names
from tritongemm.formats.values import flag, integer, number, shown
from tritongemm.formats.workload import Fills, Init, Settings

_OPTION = "--global-parameters"
_MODES = {
    **{mode.value: mode for mode in Init},
    **{6: Init.NAN, 7: Init.INF, 23: Init.SIN, 24: Init.COS, 25: Init.ABS_SIN, 26: Init.ABS_COS},
    27: Init.RANDOM_UNIFORM,
}
_CONSTANTS = {
    Init.ZERO: 0.0,
    Init.ONE: 1.0,
    Init.TWO: 2.0,
    Init.MINUS_ONE: -1.0,
    Init.NAN: math.nan,
    Init.INF: math.inf,
    Init.LARGEST: DType.FP32.largest,
    Init.LEAST_SUBNORMAL: 2.0**-149,
    Init.GREATEST_SUBNORMAL: 2.0**-126 - 2.0**-149,
}
# Each field of Fills, and the tensor as Tensile names it.
_TENSORS = {
    **{"a": "B", "b": "A", "c": "C", "aux": "E", "bias": "Bias", "alpha_vector": "ScaleAlphaVec"},
    **{"scale_a": "ScaleB", "scale_b": "ScaleA", "scale_c": "ScaleC", "scale_out": "ScaleD"},
    **{"mx_a": "MXSB", "mx_b": "MXSA"},
}


class Globals(NamedTuple):
    settings: Settings
    offsets: tuple[int, ...]  # of D, C, A and B


def parse_overrides(words: Sequence[str]) -> list[Value]:
    """The KEY=VALUE words of --global-parameters, checked. A value is YAML, so lists and booleans read as in a file."""
    values = []
    for word in words:
        key, _, text = word.partition("=")
        if not (key.strip() and text.strip()):
            raise InputError(f"{_OPTION}: {shown(word)} is not KEY=VALUE")
        values.append(Value(document.load(text, _OPTION).node, _OPTION, key.strip(), _OPTION))
    read_globals(Value(None, _OPTION, _OPTION), values, [])
    return values


def read_globals(block: Value, overrides: list[Value], warnings: list[str]) -> Globals:
    given = Section(block, names.GLOBALS)
    replaced = Section(block, names.GLOBALS, overrides)
    for section in (given, replaced):
        warnings += (f"{complaint}; it is ignored" for complaint in section.complaints("global parameter"))
    for scalar in ("Alpha", "Beta"):
        if f"DataInitType{scalar}" in replaced:
            given.pop(f"DataInitValue{scalar}", None)
    given.update(replaced)

    seed = given["DataInitSeed"].read(integer, default=0)
    syncs, repeats = given["SyncsPerBenchmark"].read(integer), given["NumBenchmarks"].read(integer, default=1)
    rotating = given["RotatingBufferSize"].read(integer, default=0) << 20
    settings = Settings(
        alpha=_scalar(given, "Alpha", seed),
        beta=_scalar(given, "Beta", seed),
        activation_args=(*(value.read(number) for value in given["DataInitValueActivationArgs"].items()), 2.0, 2.0)[:2],
        fills=_fills(given),
        seed=seed,
        elements_to_validate=given["NumElementsToValidate"].read(integer, -1),
        warmups=given["NumWarmups"].read(integer),
        syncs=syncs if repeats == 1 else repeats * (1 if syncs is None else syncs),
        enqueues=given["EnqueuesPerSync"].read(integer),
        rotating_bytes=rotating or given["FlushMemorySize"].read(integer) or None,
        max_workspace_bytes=given["MaxWorkspaceSize"].read(integer),
        skip_slow_ratio=given["SkipSlowSolutionRatio"].read(_ratio) or None,
        c_is_out=given["CEqualD"].read(flag, default=False),
        device=given["Device"].read(integer),
    )
    return Globals(settings, tuple(given[f"BufferOffset{x}"].read(integer, default=0) for x in "DCAB"))


def _ratio(value: object, name: str) -> float:
    if not 0 <= (ratio := number(value, name)) <= 1:
        raise ValueError(f"{name} must be 0 to 1, not {ratio}")
    return ratio


def _mode(value: object, name: str) -> Init | None:
    """A data-init mode; None for -1, which asks for the default."""
    if (code := integer(value, name, -1)) != -1 and code not in _MODES:
        raise ValueError(f"{name} has no mode {code}; the modes are 0 to 21 and 23 to 27")
    return _MODES.get(code)


def _fills(given: Section) -> Fills:
    both = given["DataInitTypeAB"].read(_mode)
    modes = {field: given[f"DataInitType{tensor}"].read(_mode) for field, tensor in _TENSORS.items()}
    modes |= {field: both for field in "ab" if modes[field] is None}
    return Fills(**{field: mode for field, mode in modes.items() if mode is not None})


def _scalar(given: Section, scalar: str, seed: int) -> float:
    """Alpha or beta: the literal value if there is one, else what the mode gives."""
    literal, entry = given[f"DataInitValue{scalar}"], given[f"DataInitType{scalar}"]
    if literal:
        return literal.read(number)
    if entry and not entry.is_list and "." in str(entry.plain()):
        raise entry.error(f"{entry.name} is a mode; for the value {entry.plain()}, use DataInitValue{scalar}")
    mode = entry.read(_mode)
    if mode is None or mode in _CONSTANTS:
        return _CONSTANTS[Init.TWO if mode is None else mode]
    if Init.SERIAL <= entry.read(integer) <= Init.ABS_COS:
        raise entry.error(f"{entry.name} cannot be {mode.value}: modes 8 to 15 depend on an element's index")
    draw = random.Random(f"{scalar} {seed}")
    magnitude = draw.randint(1, 3) if mode is Init.RANDOM_INTEGERS else draw.randint(1, 64) / 64
    return float(magnitude if mode in (Init.ABS_SIN, Init.ABS_COS) else magnitude * draw.choice((-1, 1)))
