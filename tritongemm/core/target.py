"""GPUs as data. Rates are the makers' dense peaks; the cost model knows what share of them a kernel reaches."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tritongemm.core.dtypes import DType
from tritongemm.core.errors import InputError

KIB, MIB = 1 << 10, 1 << 20
LINE_BYTES = 128  # of the caches


@dataclass(frozen=True)
class Target:
    name: str
    cus: int  # compute units, or SMs
    shared_bytes: int  # the most shared memory (LDS) that one workgroup can have
    register_bytes: int  # per CU
    wave_size: int
    cache_bytes: int  # the last cache before memory
    memory_tbps: float
    # TFLOPS of each type that the hardware multiplies. E4M3 stands for both fp8 types of the target's flavour.
    tflops: dict[DType, float] = field(compare=False, repr=False)
    fnuz: bool = False  # its own fp8 is fnuz, not OCP
    mfma_sides: tuple[int, ...] = ()  # the sides of AMD's matrix instructions, where they can be chosen
    microscaling: bool = False  # it multiplies MX fp8 and fp4 natively
    chiplets: int = 1

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    @property
    def is_hopper(self) -> bool:
        return self.name == "sm_90"

    @property
    def fp8(self) -> tuple[DType, DType]:
        """The target's own e4m3 and e5m2: what Tensile's F8 and B8 mean on it."""
        return (DType.E4M3_FNUZ, DType.E5M2_FNUZ) if self.fnuz else (DType.E4M3, DType.E5M2)


def _rates(half: float, fp32: float, fp64: float, int8: float, fp8: float = 0, tf32: float = 0) -> dict[DType, float]:
    rates = {DType.FP16: half, DType.BF16: half, DType.FP32: fp32, DType.FP64: fp64, DType.INT8: int8}
    return rates | {dtype: rate for dtype, rate in ((DType.E4M3, fp8), (DType.TF32, tf32)) if rate}


_CDNA = (16, 32)
TARGETS = {
    target.name: target
    for target in (
        # MI250X (one die), MI300X, MI355X, RX 7900 XTX, RX 9070 XT
        Target("gfx90a", 110, 64 * KIB, 512 * KIB, 64, 8 * MIB, 1.6, _rates(191, 48, 48, 191), mfma_sides=_CDNA),
        Target(
            "gfx942", 304, 64 * KIB, 512 * KIB, 64, 256 * MIB, 5.3, _rates(1307, 163, 163, 2615, 2615, 654),
            fnuz=True, mfma_sides=_CDNA, chiplets=8,
        ),
        Target(
            "gfx950", 256, 160 * KIB, 512 * KIB, 64, 256 * MIB, 8.0, _rates(2517, 157, 79, 5033, 5033),
            mfma_sides=_CDNA, microscaling=True, chiplets=8,
        ),
        Target("gfx1100", 48, 64 * KIB, 768 * KIB, 32, 96 * MIB, 0.96, _rates(123, 61, 1, 123)),
        Target("gfx1201", 32, 64 * KIB, 768 * KIB, 32, 64 * MIB, 0.64, _rates(195, 49, 0.8, 389, 389)),
        # A100, A10, L40S, H100 SXM, B200, RTX 5090
        Target("sm_80", 108, 163 * KIB, 256 * KIB, 32, 40 * MIB, 2.0, _rates(312, 19.5, 19.5, 624, 0, 156)),
        Target("sm_86", 72, 99 * KIB, 256 * KIB, 32, 6 * MIB, 0.6, _rates(125, 31, 0.5, 250, 0, 62)),
        Target("sm_89", 142, 99 * KIB, 256 * KIB, 32, 96 * MIB, 0.86, _rates(362, 92, 1.4, 733, 733, 183)),
        Target("sm_90", 132, 227 * KIB, 256 * KIB, 32, 50 * MIB, 3.35, _rates(989, 67, 67, 1979, 1979, 495)),
        Target("sm_100", 148, 227 * KIB, 256 * KIB, 32, 126 * MIB, 8.0, _rates(2250, 75, 37, 4500, 4500, 1100)),
        Target("sm_120", 170, 99 * KIB, 256 * KIB, 32, 96 * MIB, 1.8, _rates(210, 105, 1.6, 838, 419, 105)),
    )
}  # fmt: skip
_ALIASES = {"h100": "sm_90", "a100": "sm_80", "b200": "sm_100", "mi300": "gfx942", "mi300x": "gfx942"}


def target_named(name: str) -> Target:
    key = name.strip().lower()
    key = _ALIASES.get(key, key if "_" in key else key.replace("sm", "sm_"))
    if key not in TARGETS:
        raise InputError(f"unknown target {name!r}; the targets are {', '.join(TARGETS)}")
    return TARGETS[key]


def target_for_device(name: str, cus: int) -> Target:
    """The target of a GPU that is present. An unlisted one borrows the facts of its vendor's most modest target."""
    known = TARGETS.get(name) or TARGETS["gfx90a" if name[:4] == "gfx9" else "gfx1100" if name[0] == "g" else "sm_86"]
    rates = {dtype: rate * cus / known.cus for dtype, rate in known.tflops.items()}
    return replace(known, name=name, cus=cus, tflops=rates)
