"""A ProblemType block and a group's run arguments, as the problem types that they stand for."""

from __future__ import annotations

from itertools import product

from tritongemm.core import DType, Epilogue, ProblemType, Scale, Target
from tritongemm.core.arithmetic import MX
from tritongemm.core.problem import Axis
from tritongemm.formats import blas
from tritongemm.formats.document import Section, Value
from tritongemm.formats.tensile import names
from tritongemm.formats.values import Unsupported, choice, flag, integer, shown

# Letters, names and codes. The codes from 10 on are TensileLite's.
_TYPES = {
    name: dtype
    for dtype, spellings in {
        DType.FP32: "s single float 0",
        DType.FP64: "d double 1",
        DType.COMPLEX64: "c complexsingle complexfloat 2",
        DType.COMPLEX128: "z complexdouble 3",
        DType.FP16: "h half 4",
        DType.INT8: "i8 int8 8 4xi8 int8x4 5",
        DType.INT32: "i int32 6",
        DType.BF16: "b bfloat16 7",
        DType.TF32: "x xfloat32 9 10",
        DType.E4M3_FNUZ: "f8n float8_fnuz",
        DType.E5M2_FNUZ: "b8n bfloat8_fnuz",
        DType.E2M3: "f6 float6 19",
        DType.E3M2: "b6 bfloat6 20",
        DType.E2M1: "f4 float4 21",
    }.items()
    for name in spellings.split()
}
_PAIRS = {
    name: pair
    for pair, spellings in {
        ("f8", "f8"): "float8 11 15",
        ("b8", "b8"): "bfloat8 12 16",
        ("f8", "b8"): "f8b8 float8bfloat8 13 17",
        ("b8", "f8"): "b8f8 bfloat8float8 14 18",
        ("f8n", "b8n"): "f8b8n float8bfloat8_fnuz",
        ("b8n", "f8n"): "b8f8n bfloat8float8_fnuz",
    }.items()
    for name in spellings.split()
}
_SCALES = {
    **dict.fromkeys(("", "false", "0")),
    **dict.fromkeys(("scalar", "true", "1"), Scale()),
    "vector": Scale(rows=1),
}
_OPERATIONS = (
    "GEMM",
    "TensorContraction",
    "ConvolutionForward",
    "ConvolutionBackwardData",
    "ConvolutionBackwardWeights",
)


def operation(block: Section) -> str:
    return block["OperationType"].read(choice, {name.lower(): name for name in _OPERATIONS}, default="GEMM")


def is_on(block: Section, key: str, default: bool = False) -> bool:
    return block[key].read(flag, default=default)


def k_per_element(block: Section) -> int:
    """4xi8 counts K in words of four values."""
    return 4 if str(block["DataType"].plain()).lower() in ("4xi8", "int8x4", "5") else 1


def _has_pointer_arrays(block: Section) -> bool:
    return is_on(block, "Batched") and not is_on(block, "StridedBatched", True) and not is_on(block, "GroupedGemm")


def problem_types(block: Section, runs: Section, beta: float, target: Target, warnings: list[str]) -> list[ProblemType]:
    """A type for each bias type, activation and factor axis that the group runs. They differ only in the epilogue."""
    if operation(block) != "GEMM":
        raise Unsupported(operation(block))
    for key in names.UNSUPPORTED:
        if block[key].items() if block[key].is_list else block[key].read(integer):
            raise Unsupported(key)
    if not block["DataType"]:
        raise block.parent.error("the problem type has no DataType")
    a, b = (_operand(block, name, target) for name in "AB")
    out = (block["DestDataType"] or block["DataType"]).read(_dtype, target)
    out = DType.FP32 if out is DType.TF32 else out
    if out.is_packed:
        raise Unsupported(f"DestDataType {out}")
    sums = _TYPES.get(str(block["ComputeDataType"].plain()).lower(), a.multiplied)
    if sums.real is DType.FP64 and a.multiplied.real is not DType.FP64:
        raise Unsupported("an fp64 ComputeDataType on narrower operands")
    if len({a.stored.is_complex, b.stored.is_complex, out.is_complex}) > 1:
        raise block["DataType"].error("complex and real types cannot be mixed")
    epilogues = _epilogues(block, runs, bool(beta) and is_on(block, "UseBeta", True), target, warnings)
    if any(epilogue.aux for epilogue in epilogues) and block["DataTypeE"].read(_dtype, target, default=out) is not out:
        raise Unsupported("DataTypeE other than DestDataType")
    if epilogues[0].amax and block["DataTypeAmaxD"].read(_dtype, target, default=DType.FP32) is not DType.FP32:
        raise Unsupported("DataTypeAmaxD other than S")
    kinds = [blas.problem_type(a, b, out, epilogue) for epilogue in epilogues]
    return list(map(blas.as_list, kinds)) if is_on(block, "GroupedGemm") or _has_pointer_arrays(block) else kinds


def _dtype(value: object, name: str, target: Target, operand: str = "A") -> DType:
    """One of Tensile's types. Of a pair such as F8B8, the operand's half."""
    text = str(value).strip().lower()
    text = _PAIRS.get(text, (text, text))[operand == "B"]
    if dtype := {**_TYPES, "f8": target.fp8[0], "b8": target.fp8[1]}.get(text):
        return dtype
    letters = "S, D, C, Z, H, B, X, I, I8, 4xi8, F8, B8, F8B8, B8F8, F8N, B8N, F8B8N, B8F8N, F6, B6 and F4"
    raise ValueError(f"{name} cannot be {shown(value)}; the types are {letters}")


def _operand(block: Section, name: str, target: Target) -> blas.Operand:
    multiplied = (block[f"MacDataType{name}"] or block["DataType"]).read(_dtype, target, name)
    stored = block[f"DataType{name}"].read(_dtype, target, name, default=multiplied)
    if multiplied is DType.FP32 and block["F32XdlMathOp"].read(_dtype, target, default=multiplied) is not multiplied:
        multiplied = block["F32XdlMathOp"].read(_dtype, target)
    scale = block["UseScaleAB"].read(choice, _SCALES)
    if size := block[f"MXBlock{name}"].read(integer):
        if size != MX.k:
            raise Unsupported(f"MXBlock{name} {size}")
        if str(block[f"DataTypeMXS{name}"].plain() or "E8").lower() not in ("e8", "22"):
            raise Unsupported(f"DataTypeMXS{name} other than E8")
        if scale:
            raise Unsupported("UseScaleAB with MX scales")
        scale = MX
    transposed = is_on(block, f"Transpose{name}", name == "B")
    stored = DType.FP32 if stored is DType.TF32 else stored
    return blas.Operand(stored, multiplied, transposed, is_on(block, f"ComplexConjugate{name}"), scale)


def _axis(use: int, factor_dim: int) -> Axis | None:
    """1 is a vector along Tensile's M, which is torch's n. 2 is along its N, and 3 follows the run's FactorDim."""
    return None if not use else "n" if (use, factor_dim) in ((1, 0), (1, 1), (3, 0)) else "m"


def _activations(block: Section, runs: Section, warnings: list[str]) -> list[str | None]:
    """The activations to run, or an empty list if the type has no activation stage."""
    chosen = [
        Section(entry, ["Enum"]).refuse_strays("activation argument")["Enum"].read(choice, names.ACTIVATIONS)
        for run in runs["ActivationArgs"].items()
        for entry in (run.items() if run.is_list else [run])
    ]
    kind = str(block["ActivationType"].plain()).lower()
    if block["Activation"] and kind in ("all", "hipblaslt_all"):
        return list(dict.fromkeys(chosen)) or [None]
    if any(chosen) or kind != "none":
        place = (runs["ActivationArgs"] or block["ActivationType"]).place
        warnings.append(f"{place}: as in Tensile, no activation runs without 'Activation' and 'ActivationType: all'")
    return []


def _is_bias_batched(strides: Value) -> bool:
    pairs = [[entry.read(integer, -1) for entry in pair.items()] for pair in strides.items()]
    if any(len(pair) != 2 for pair in pairs):
        raise strides.error("SetConstStrideBias holds [index, stride] pairs")
    if any(index != 2 for index, _ in pairs):
        raise Unsupported("SetConstStrideBias off the batch index")
    return any(stride for _, stride in pairs)


def _epilogues(block: Section, runs: Section, c: bool, target: Target, warnings: list[str]) -> list[Epilogue]:
    use_bias, use_vector = (block[key].read(integer, 0, 3, default=0) for key in ("UseBias", "UseScaleAlphaVec"))
    listed = runs["BiasTypeArgs"].items() or block["BiasDataTypeList"].items()
    bias_types = dict.fromkeys(value.read(_dtype, target) for value in listed) or [DType.FP32]
    factor_dims = dict.fromkeys(value.read(integer, 0, 1) for value in runs["FactorDimArgs"].items()) or [0]
    activations = _activations(block, runs, warnings)
    gradient, scaled = is_on(block, "Gradient"), is_on(block, "UseScaleCD")
    if is_on(block, "UseE") and not activations:
        warnings.append(f"{block['UseE'].place}: as in Tensile, UseE has no effect where no activation runs")
    source = block["BiasSrc"].read(choice, names.BIAS_SOURCES, default="out") if gradient and use_bias else None
    batched = bool(use_bias) and not gradient and _is_bias_batched(block["SetConstStrideBias"])
    if source == "out" and any(_axis(use_bias, dim) == "m" for dim in factor_dims):
        raise Unsupported("a bias gradient of D along N")
    epilogues = (
        Epilogue(
            c=c,
            bias=None if gradient else _axis(use_bias, dim),
            bias_dtype=bias_type if use_bias else None,
            bias_batched=batched,
            alpha_vector=_axis(use_vector, dim),
            activation=activation,
            scale_c=scaled and c,
            scale_out=scaled,
            aux=bool(activation) if gradient else bool(activations) and is_on(block, "UseE"),
            gradient=gradient and bool(activation),
            amax=is_on(block, "OutputAmaxD"),
            bias_grad=source,
        )
        for dim, bias_type, activation in product(factor_dims, bias_types, activations or [None])
    )
    return list(dict.fromkeys(epilogues))
