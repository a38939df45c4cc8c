"""Logs of GEMM calls, all in BLAS axes: hipBLASLt's and rocBLAS's bench and profile lines, and TunableOp's CSV."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from tritongemm.core import DType, Epilogue, InputError, Problem, Scale, Target
from tritongemm.core.arithmetic import MX
from tritongemm.formats import blas, limits
from tritongemm.formats.findings import Findings, NoGemms, Repeats, Tally
from tritongemm.formats.tensile.names import ACTIVATIONS, BIAS_SOURCES
from tritongemm.formats.values import Unsupported, choice, flag, integer, number, shown
from tritongemm.formats.workload import Group

Call = dict[str, str]  # a call's arguments, under hipblaslt-bench's names in lower case
Line = tuple[str, str | None]  # a call's text, and its form: "bench", "profile", or None for TunableOp's

CALL = re.compile(r"(?P<bench>hipblaslt|rocblas)-bench\b|(?P<profile>-\s*\{[^{}]{0,200}function\W)|TunableOp_", re.I)
_PAIRS = {
    "bench": re.compile(r"(?<!\S)--?([a-z]\w*)(?:[=\s]+(?!--?[a-z])(\S+))?"),
    "profile": re.compile(r"\b(\w+)[\"']?:\s*[\"']?([^,\"'}\s]*)"),
}
_OTHER_ROUTINE = re.compile(r"(?: -f|-function)[ =]|function\W?:")
_CALL_COUNT = re.compile(r"call_count\W{1,4}(?<!-)(\d{1,18})\b")
_IDLE = re.compile(r"(?:alphai?|solution_index)[ =:]+-?\d[-+.\de]*")
_FUNCTION = re.compile(r"matmul|(?:rocblas_)?([hsdcz])?gemm(_strided)?(_batched)?(?:_ex3?)?(?:_64)?")
_TUNABLE = re.compile(
    r"(?P<op>gemm|gemmandbias|gemmstridedbatched|scaledgemm)tunableop_(?P<types>[\w:<>]{1,200})_[nt]{2}\W+"
    r"(?P<transa>[nt])(?P<transb>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_b_(?P<batch_count>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_rw_(?P<rowwise>\d))?(?:_bias_(?P<bias>[\w:]+))?"
)
_TUNABLE_TYPE = re.compile(r"float8_[a-z0-9]+|complex<\w+>|[a-z][a-z0-9]+")
_SYNONYMS = {
    **{"f": "function", "rocblas_function": "function", "r": "precision", "batch": "batch_count"},
    **{"transposea": "transa", "transposeb": "transb", "sizem": "m", "sizen": "n", "sizek": "k"},
}
_TYPES = {
    name: dtype
    for dtype, names in {
        DType.FP16: "f16_r h half",
        DType.BF16: "bf16_r bfloat16",
        DType.FP32: "f32_r s float tf32",
        DType.FP64: "f64_r d double",
        DType.COMPLEX64: "f32_c c complex<float>",
        DType.COMPLEX128: "f64_c z complex<double>",
        DType.INT8: "i8_r",
        DType.INT32: "i32_r",
        DType.E4M3: "float8_e4m3fn",
        DType.E5M2: "float8_e5m2",
        DType.E4M3_FNUZ: "f8_fnuz_r float8_e4m3fnuz",
        DType.E5M2_FNUZ: "bf8_fnuz_r float8_e5m2fnuz",
        DType.E2M3: "f6_r",
        DType.E3M2: "bf6_r",
        DType.E2M1: "f4_r",
    }.items()
    for name in names.split()
}
_ROUNDINGS = {"xf32_r": DType.TF32, "f32_f16_r": DType.FP16, "f32_bf16_r": DType.BF16}
_SCALES = {
    **dict.fromkeys(("0", "false", "none")),
    **dict.fromkeys(("1", "true", "s", "scalar"), Scale()),
    **dict.fromkeys(("2", "v", "vector"), Scale(rows=1)),
    "3": MX,
}


def read_log(lines: Iterable[str], target: Target, found: Findings) -> None:
    tally = Tally(blas_axes=True)
    skipped: dict[str, str] = {}
    for (text, form), (line_number, repeats, calls) in _distinct_calls(lines, found).items():
        with found.attempt(place := f"{found.file}:{line_number}"):
            try:
                if problem := _problem(call := _arguments(text, form), target):
                    tally.add(problem, calls * integer(call.get("call_count", 1), "call_count"), place)
                else:
                    found.passed_over += repeats
            except Unsupported as feature:
                skipped.setdefault(str(feature), place)
    found.groups += tally.groups()
    found.groups += (Group(place, blas_axes=True, skipped=feature) for feature, place in skipped.items())
    if not (found.groups or found.errors):
        raise NoGemms(
            f"{found.file}: found no Tensile config, shape list, or GEMM call of hipBLASLt, rocBLAS or TunableOp"
        )


def _distinct_calls(lines: Iterable[str], found: Findings) -> Repeats:
    distinct, last = Repeats(found.file), None
    for line_number, line in enumerate(lines, 1):
        match = CALL.search(line)
        text = line[match.start() :] if match and match.lastgroup else line
        counted = match and _counted(text, match.lastgroup)
        if not counted:
            found.passed_over += not line.isspace()
            continue
        call, calls = counted
        if last and not line.endswith("\n") and _stops_early(text, call[1], last):
            cause = "the last line stops before the one above it does, and is cut short; if not, end it with a newline"
            found.errors.append(InputError(f"{found.file}:{line_number}: {cause}"))
            break
        distinct.add(call, line, line_number, calls)
        last = call
    return distinct


@lru_cache(maxsize=4096)  # a log repeats a few lines many times
def _counted(text: str, form: str | None) -> tuple[Line, int] | None:
    """A line without the values that cannot change its problem, and its calls; None for another routine."""
    text, calls = text.strip().lower(), 1
    if "gemm" not in text and "matmul" not in text and _OTHER_ROUTINE.search(text):
        return None
    if count := _CALL_COUNT.search(text):
        text, calls = text[: count.start(1)] + "1" + text[count.end(1) :], int(count[1])
    entry = form is None and _TUNABLE.search(text)  # after it come the winner and its time
    return (entry[0] if entry else _IDLE.sub("alpha", text), form), calls


def _stops_early(line: str, form: str | None, above: Line) -> bool:
    """A library logs the same arguments in the same order each time, and a killed program leaves a part of them."""
    if form != above[1] or form == "profile":
        return False
    if form is None:
        return "_ld_" in above[0] and "_ld_" not in line and line.count(",") < 2
    names, others = (" ".join(name for name, _ in _PAIRS[form].findall(text)) for text in (line.lower(), above[0]))
    return others.startswith(names) and names != others


def _arguments(text: str, form: str | None) -> Call:
    if form is None:
        return _tunable_call(text)
    if form == "profile" and "}" not in text:
        raise ValueError("the call has no closing brace; is the line cut short?")
    return {_SYNONYMS.get(key, key): value or "true" for key, value in _PAIRS[form].findall(text)}


def _problem(call: Call, target: Target) -> Problem | None:
    """None for another routine, or for a GEMM with nothing to compute."""
    function = _FUNCTION.fullmatch(call.get("function", "matmul"))
    if not function or not call.keys() & {"m", "n", "k"}:
        return None
    call.setdefault("precision", function[1] or ("f16_r" if function[0] == "matmul" else "f32_r"))
    size = _size(call)
    kind = blas.problem_type(_operand(call, "a", target), _operand(call, "b", target), *_output(call, target))
    if function[3] and not function[2]:
        integer(size.batch, "the batch_count of pointer arrays", 0, limits.MEMBERS)
        kind = blas.as_list(kind)
    return blas.problem(kind, size) if all(size[:4]) else None


def _tunable_call(text: str) -> Call:
    if not (match := _TUNABLE.search(text)):
        if re.match(r"\W*\w{0,20}gemm\w{0,20}tunableop_", text):
            raise ValueError(f"{shown(text)} is no TunableOp entry, which reads GemmTunableOp_Half_TN,tn_128_32_64")
        return {}
    call = {key: value for key, value in match.groupdict().items() if value}
    types = _TUNABLE_TYPE.findall(call["types"].replace("c10::", ""))
    if len(types) != (3 if call["op"] == "scaledgemm" else 1):
        raise ValueError(f"cannot read the types {shown(call['types'])}")
    call |= dict(zip(("a_type", "b_type", "d_type"), types * 3, strict=False), ldd=call.get("ldc", "0"))
    if types == ["tf32"]:
        call["compute_type"] = "xf32_r"
    if call["op"] == "scaledgemm":
        call["scalea"] = call["scaleb"] = "v" if call.get("rowwise") == "1" else "s"
    if call["op"] == "gemmandbias" or call.get("bias", "none") != "none":
        call |= {"bias_vector": "true", "bias_type": call.get("bias", types[-1]).removeprefix("c10::")}
    return call


def _size(call: Call) -> blas.Size:
    if missing := [key for key in "mnk" if key not in call]:
        raise ValueError(f"the call has no {missing[0]}; is the line cut short?")
    m, n, batch, k = (integer(call.get(key, 1), key, 0, limits.SIZE) for key in ("m", "n", "batch_count", "k"))
    # Plain gemm has no D: it writes over C.
    leading, strides = (
        tuple(integer(call.get(key + x, call.get(key + "c", 0) if x == "d" else 0), key + x) for x in "dcab")
        for key in ("ld", "stride_")
    )
    return blas.Size(m, n, batch, k, leading, strides)


def _dtype(call: Call, key: str, target: Target, default: str = "precision") -> DType:
    key = key if call.get(key, "default") != "default" else default
    return choice(call[key], key, {**_TYPES, "f8_r": target.fp8[0], "bf8_r": target.fp8[1]})


def _on(call: Call, key: str) -> bool:
    return flag(call.get(key, False), key)


def _operand(call: Call, name: str, target: Target) -> blas.Operand:
    if _on(call, f"swizzle{name}"):
        raise Unsupported(f"swizzle{name.upper()}")
    stored = multiplied = _dtype(call, f"{name}_type", target)
    compute = "xf32_r" if call.get("math_mode") == "1" else call.get("compute_type", "").removeprefix("c_")
    if stored is DType.FP32 or (stored.bits == 16 and compute != "xf32_r"):
        multiplied = _ROUNDINGS.get(compute, stored)
    if call.get(f"compute_input_type{name}", "").endswith("_r"):
        multiplied = _dtype(call, f"compute_input_type{name}", target)
    if (scale := call.get(f"scale{name}", "0")).isdigit() and scale not in _SCALES:
        raise Unsupported(f"scale{name.upper()} {scale[:10]}")
    operation = choice(call.get(f"trans{name}", "n"), f"trans{name.upper()}", {x: x for x in "ntc"})
    return blas.Operand(stored, multiplied, operation != "n", operation == "c", choice(scale, f"scale{name}", _SCALES))


def _output(call: Call, target: Target) -> tuple[DType, Epilogue]:
    call.setdefault("d_type", call.get("c_type", call["precision"]))
    out = _dtype(call, "d_type", target)
    c = bool(number(call.get("beta", 0), "beta") or number(call.get("betai", 0), "betai"))
    activation = choice(call.get("activation_type", "none"), "activation_type", ACTIVATIONS)
    bias, gradient, aux = (_on(call, key) for key in ("bias_vector", "gradient", "use_e"))
    if _on(call, "grouped_gemm"):
        raise Unsupported("grouped_gemm in a log")
    for key, used in (("c_type", c), ("aux_type", aux)):
        if used and _dtype(call, key, target, "d_type") is not out:
            raise Unsupported(f"{key} other than d_type")
    if gradient:  # the log names the forward function
        activation = activation and f"d{activation}"
        if activation not in ACTIVATIONS.values():
            raise Unsupported(f"the gradient of {call['activation_type']}")
    return out, Epilogue(
        c=c,
        bias="n" if bias and not gradient else None,
        bias_dtype=_dtype(call, "bias_type", target, "d_type") if bias else None,
        alpha_vector="n" if _on(call, "scalealpha_vector") else None,
        activation=activation,
        scale_c=c and _on(call, "scalec"),
        scale_out=_on(call, "scaled"),
        aux=bool(activation) if gradient else aux,
        gradient=gradient and bool(activation),
        amax=_on(call, "amaxd"),
        bias_grad=choice(call.get("bias_source", "d"), "bias_source", BIAS_SOURCES) if bias and gradient else None,
    )
