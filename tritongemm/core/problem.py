"""What is to be computed. Every axis here is torch's: a is (m, k), b is (k, n), and the output is row-major."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from math import gcd
from typing import Literal

from tritongemm.core.dtypes import DType
from tritongemm.core.target import LINE_BYTES

Axis = Literal["m", "n"]

# Each activation, with the default values of its arguments (p, q).
ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "abs": (),
    "clamp": (0.0, 1.0),  # min(max(x, p), q)
    "clipped_relu": (0.0, 6.0),  # min(x, q) where x > p, else 0
    "dgelu_tanh": (),  # the derivative of gelu_tanh
    "drelu": (),  # the derivative of relu
    "exp": (),
    "gelu": (),
    "gelu_scaling": (1.0,),  # p * gelu_tanh(x)
    "gelu_tanh": (),
    "leaky_relu": (0.01,),  # slope p
    "relu": (),
    "sigmoid": (),
    "silu": (),
    "swish": (1.0,),  # x * sigmoid(p * x)
    "tanh": (1.0, 1.0),  # q * tanh(p * x)
}


@dataclass(frozen=True)
class Scale:
    """The block of an operand that one scale covers: `rows` of a (columns of b) by `k`. 0 means the whole axis."""

    rows: int = 0
    k: int = 0
    dtype: DType = DType.FP32

    def __str__(self) -> str:
        return f"{self.rows or 'all'}x{self.k or 'all'}" + ("" if self.dtype is DType.FP32 else f":{self.dtype}")


@dataclass(frozen=True)
class Epilogue:
    """What happens to the sums. `bias="n"` is F.linear's bias, a vector of length n."""

    c: bool = False
    bias: Axis | None = None
    bias_dtype: DType | None = None
    bias_batched: bool = False
    alpha_vector: Axis | None = None
    activation: str | None = None
    scale_c: bool = False
    scale_out: bool = False
    aux: bool = False  # Tensile's E: the pre-activation output, or with `gradient` the activation's input
    gradient: bool = False  # multiply by activation(aux)
    amax: bool = False
    bias_grad: Literal["a", "b", "out"] | None = None  # sum a over k, b over k, or the output over m

    def __str__(self) -> str:
        chosen = ((field.name, getattr(self, field.name)) for field in fields(self))
        return " ".join(name if value is True else f"{name}={value}" for name, value in chosen if value)


@dataclass(frozen=True)
class ProblemType:
    """All of a problem but its sizes."""

    a: DType
    b: DType
    out: DType
    a_along_k: bool = True  # K is the contiguous axis
    b_along_k: bool = False
    round_a: DType | None = None  # the narrower type that the operand is rounded to first: TF32 for F32X
    round_b: DType | None = None
    scale_a: Scale | None = None
    scale_b: Scale | None = None
    conjugate_a: bool = False
    conjugate_b: bool = False
    # "list": separate tensors for each member. "rows": the rows of a fall into `batch` groups, each with its own b.
    grouping: Literal["list", "rows"] | None = None
    epilogue: Epilogue = Epilogue()

    def __hash__(self) -> int:
        return hash(self.key)  # which is kept, and so several times quicker than the fields

    @property
    def layout(self) -> str:
        """The name in BLAS axes, as Tensile and cuBLAS give it: F.linear is TN, and a @ b is NN."""
        return ("T" if self.b_along_k else "N") + ("N" if self.a_along_k else "T")

    @cached_property
    def family(self) -> str:
        """What decides the K loop. Types of one family can run each other's solutions."""
        parts = [
            f"{dtype}" + (f">{rounded}" if rounded else "") + (f"/{scale}" if scale and scale.k else "")
            for dtype, rounded, scale in ((self.a, self.round_a, self.scale_a), (self.b, self.round_b, self.scale_b))
        ]
        return " ".join([*parts, self.layout, *([f"grouped={self.grouping}"] if self.grouping else [])])

    @cached_property
    def key(self) -> str:
        """The type's name in tables and results: `family -> output and epilogue`."""
        scales = [f"scale_{x}={s}" for x, s in (("a", self.scale_a), ("b", self.scale_b)) if s and not s.k]
        conjugates = [f"conjugate_{x}" for x, on in (("a", self.conjugate_a), ("b", self.conjugate_b)) if on]
        return " ".join([self.family, "->", self.out, *scales, *conjugates, str(self.epilogue)]).strip()


@dataclass(frozen=True)
class Storage:
    """Where a matrix lies in its buffer, in elements. 0 means the least leading dimension or batch stride."""

    leading: int = 0
    offset: int = 0
    batch_stride: int = 0


@dataclass(frozen=True)
class Problem:
    """One GEMM. For a list, `members` has each (m, n, k), the sizes are the largest, and `batch` is the count."""

    type: ProblemType
    m: int
    n: int
    k: int
    batch: int = 1
    a: Storage = Storage()
    b: Storage = Storage()
    c: Storage = Storage()
    out: Storage = Storage()
    members: tuple[tuple[int, int, int], ...] = ()

    @property
    def matrices(self) -> int:
        """How many (m, n) outputs there are."""
        return 1 if self.type.grouping == "rows" else self.batch

    @property
    def flops(self) -> int:
        products = sum(m * n * k for m, n, k in self.members) or self.m * self.n * self.k * self.matrices
        return products * (8 if self.type.a.is_complex else 2)

    @property
    def bytes(self) -> int:
        """The least memory traffic: each input read once, and the output written once."""
        kind = self.type
        out_bits = kind.out.bits * (1 + kind.epilogue.c + kind.epilogue.aux)
        sizes = self.members or ((self.m * self.matrices, self.n, self.k),)
        copies_of_b = 1 if self.members else self.batch
        return sum(m * k * kind.a.bits + copies_of_b * k * n * kind.b.bits + m * n * out_bits for m, n, k in sizes) // 8

    @property
    def alignments(self) -> tuple[int, int, int]:
        """The bytes, up to a cache line, that the rows of a, b and the output each start on a multiple of."""
        kind = self.type
        return (
            _alignment(self.a, self.k if kind.a_along_k else self.m, kind.a),
            _alignment(self.b, self.k if kind.b_along_k else self.n, kind.b),
            _alignment(self.out, self.n, kind.out),
        )


def _alignment(storage: Storage, extent: int, dtype: DType) -> int:
    return max(
        1, gcd(8 * LINE_BYTES, ((storage.leading or extent) | storage.offset | storage.batch_stride) * dtype.bits) // 8
    )
