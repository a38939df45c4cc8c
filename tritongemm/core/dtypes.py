"""Element types, under torch's names."""

from __future__ import annotations

from enum import Enum


class DType(str, Enum):
    """An element type. `mantissa` counts stored bits, and `bias` is the exponent's."""

    bits: int
    mantissa: int
    bias: int
    largest: float

    FP64 = "float64", 64, 52, 1023, 1.7976931348623157e308
    FP32 = "float32", 32, 23, 127, 3.4028234663852886e38
    TF32 = "tf32", 32, 10, 127, 3.4011621342146535e38
    FP16 = "float16", 16, 10, 15, 65504.0
    BF16 = "bfloat16", 16, 7, 127, 3.3895313892515355e38
    E4M3 = "float8_e4m3fn", 8, 3, 7, 448.0
    E5M2 = "float8_e5m2", 8, 2, 15, 57344.0
    E4M3_FNUZ = "float8_e4m3fnuz", 8, 3, 8, 240.0
    E5M2_FNUZ = "float8_e5m2fnuz", 8, 2, 16, 57344.0
    E2M3 = "float6_e2m3fn", 6, 3, 1, 7.5
    E3M2 = "float6_e3m2fn", 6, 2, 3, 28.0
    E2M1 = "float4_e2m1fn", 4, 1, 1, 6.0
    E8M0 = "float8_e8m0fnu", 8, 0, 127, 2.0**127
    INT8 = "int8", 8, 0, 0, 127
    INT32 = "int32", 32, 0, 0, 2**31 - 1
    COMPLEX64 = "complex64", 64, 23, 127, 3.4028234663852886e38
    COMPLEX128 = "complex128", 128, 52, 1023, 1.7976931348623157e308

    def __new__(cls, name: str, bits: int = 0, mantissa: int = 0, bias: int = 0, largest: float = 0.0) -> DType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.bits, member.mantissa, member.bias, member.largest = bits, mantissa, bias, largest
        return member

    __str__ = str.__str__
    __hash__ = str.__hash__

    def __repr__(self) -> str:
        return self.value

    @classmethod
    def parse(cls, name: object) -> DType:
        """Read torch's name for a type, a torch dtype, or a short name such as bf16."""
        text = str(name).strip().lower().removeprefix("torch.")
        if text not in _NAMES:
            raise ValueError(f"unknown type {str(name)!r}; the types are {', '.join(_SHORT_NAMES)}, or torch's names")
        return _NAMES[text]

    @property
    def is_fp8(self) -> bool:
        return self in (DType.E4M3, DType.E5M2, DType.E4M3_FNUZ, DType.E5M2_FNUZ)

    @property
    def is_fnuz(self) -> bool:
        return self in (DType.E4M3_FNUZ, DType.E5M2_FNUZ)

    @property
    def is_packed(self) -> bool:
        return self.bits < 8

    @property
    def is_integer(self) -> bool:
        return self in (DType.INT8, DType.INT32)

    @property
    def is_complex(self) -> bool:
        return self in (DType.COMPLEX64, DType.COMPLEX128)

    @property
    def real(self) -> DType:
        return {DType.COMPLEX64: DType.FP32, DType.COMPLEX128: DType.FP64}.get(self, self)


def default_out_type(a: DType, b: DType) -> DType:
    """The inputs' type; bf16 for fp8 and narrower, int32 for int8, and the wider of a mixed pair."""
    if a is b is DType.INT8:
        return DType.INT32
    if {a, b} == {DType.FP16, DType.BF16}:
        return DType.FP32
    return max(a, b, key=lambda dtype: dtype.bits) if max(a.bits, b.bits) > 8 else DType.BF16


_SHORT_NAMES = {
    "fp64": DType.FP64,
    "fp32": DType.FP32,
    "tf32": DType.TF32,
    "f32x": DType.TF32,
    "fp16": DType.FP16,
    "bf16": DType.BF16,
    "fp8": DType.E4M3,
    "bf8": DType.E5M2,
    "fp8_fnuz": DType.E4M3_FNUZ,
    "bf8_fnuz": DType.E5M2_FNUZ,
    "fp6": DType.E2M3,
    "bf6": DType.E3M2,
    "fp4": DType.E2M1,
    "e8m0": DType.E8M0,
    "int8": DType.INT8,
}
_NAMES = {"float4_e2m1fn_x2": DType.E2M1, **_SHORT_NAMES, **{member.value: member for member in DType}}
