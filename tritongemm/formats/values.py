"""Single values, as people write them. A bad one raises ValueError, to which `at` adds the place."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from tritongemm.core import InputError

T = TypeVar("T")

_BOOLEANS = {"true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}
# Spreadsheets write 128 as 128.0 or 128,00. Three zeros could be a thousands group, so they are not taken.
_INTEGER = re.compile(r"([-+]?\d{1,20})(?:[.,]00?)?|(0x[0-9a-f]{1,16})")


class Unsupported(Exception):
    """A valid feature that tritongemm does not have. The message is its name."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Turn a ValueError into an InputError that names the place."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def shown(value: object) -> str:
    """A user's value for a message: on one line, and short. A list or mapping reads as it does in YAML."""
    text = repr(value).replace("'", "") if isinstance(value, list | dict) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def integer(value: object, name: str, least: int = 0, most: int = 2**63 - 1) -> int:
    """A whole number in a range. As in Tensile, True and False are 1 and 0."""
    text = str(value).strip().lower()
    match = _INTEGER.fullmatch(str(_BOOLEANS.get(text, text)))
    if not match:
        raise ValueError(f"{name} must be a whole number in plain digits, not {shown(value)}")
    result = int(match[1]) if match[1] else int(match[2], 16)
    if not least <= result <= most:
        raise ValueError(f"{name} must be {f'at least {least}' if result < least else f'at most {most}'}, not {result}")
    return result


def number(value: object, name: str) -> float:
    try:
        result = float(str(value))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{name} must be a finite number such as 0.75, not {shown(value)}")
    return result


def flag(value: object, name: str) -> bool:
    return bool(choice(value, name, {**_BOOLEANS, "1": 1, "0": 0}))


def choice(value: object, name: str, options: Mapping[str, T]) -> T:
    """The option that `value` names, in any letter case. The options' keys are in lower case."""
    key = str(value).strip().lower()
    if key not in options:
        raise ValueError(f"{name} cannot be {shown(value)}; it is one of {', '.join(filter(None, options))}")
    return options[key]


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not known, with the likeliest one that is."""
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name[:100].lower(), by_lower, n=1)
    return f"unknown {what} {shown(name)}" + (f" (did you mean {by_lower[close[0]]}?)" if close else "")
