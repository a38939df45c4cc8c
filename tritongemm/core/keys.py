"""Reading back the names that tables and results give to problem types."""

from __future__ import annotations

import re
from typing import Any

from tritongemm.core.dtypes import DType
from tritongemm.core.problem import Epilogue, ProblemType, Scale

_OPERAND = r"(\w+)(?:>(\w+))?(?:/(\S+))?"
_KEY = re.compile(rf"{_OPERAND} {_OPERAND} ([NT])([NT])(?: grouped=(list|rows))? -> (\w+)(.*)")


def type_from_key(key: str) -> ProblemType:
    """The inverse of ProblemType.key."""

    def scale(text: str | None) -> Scale | None:
        if text is None:
            return None
        block, _, dtype = text.partition(":")
        rows, k = (0 if side == "all" else int(side) for side in block.split("x"))
        return Scale(rows, k, DType.parse(dtype or DType.FP32))

    try:
        parts: Any = _KEY.fullmatch(key).groups()  # type: ignore[union-attr]
        a, round_a, scale_a, b, round_b, scale_b, b_layout, a_layout, grouping, out, rest = parts
        words: dict[str, Any] = {
            name: value or True for name, _, value in (word.partition("=") for word in rest.split())
        }
        if "bias_dtype" in words:
            words["bias_dtype"] = DType.parse(words["bias_dtype"])
        return ProblemType(
            a=DType.parse(a),
            b=DType.parse(b),
            out=DType.parse(out),
            a_along_k=a_layout == "N",
            b_along_k=b_layout == "T",
            round_a=round_a and DType.parse(round_a),
            round_b=round_b and DType.parse(round_b),
            scale_a=scale(words.pop("scale_a", scale_a)),
            scale_b=scale(words.pop("scale_b", scale_b)),
            conjugate_a=words.pop("conjugate_a", False),
            conjugate_b=words.pop("conjugate_b", False),
            grouping=grouping,
            epilogue=Epilogue(**words),
        )
    except (AttributeError, TypeError, ValueError):
        raise ValueError(f"{key!r} is no problem type") from None
