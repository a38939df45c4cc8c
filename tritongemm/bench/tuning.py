"""How long tuning takes, beside triton.autotune. Every run starts from an empty compile cache."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl

from tritongemm.tune.run import Options, run
from tritongemm.tune.session import Listener

SHAPES = [(m, 4096, 4096) for m in (1024, 2048)]
# (n, k) of the layers of Llama 3 8B and 70B, Qwen2.5 7B and Llama 3.2 1B, and of GPT-2
LLM_WEIGHTS = (
    *(
        (6144, 4096),
        (4096, 4096),
        (28672, 4096),
        (4096, 14336),
        (10240, 8192),
        (8192, 8192),
        (57344, 8192),
        (8192, 28672),
    ),
    *(
        (4608, 3584),
        (3584, 3584),
        (37888, 3584),
        (3584, 18944),
        (3072, 2048),
        (2048, 2048),
        (16384, 2048),
        (2048, 8192),
    ),
    *((2304, 768), (768, 768), (3072, 768), (768, 3072)),
)
LLM_TOKENS = (1, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)


@triton.jit
def _textbook(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor, block_m: tl.constexpr,
    block_n: tl.constexpr, block_k: tl.constexpr,
) -> None:  # fmt: skip
    """What a user would hand to triton.autotune, for a @ b.T."""
    rows = (tl.program_id(0) * block_m + tl.arange(0, block_m))[:, None]
    columns, ks = (tl.program_id(1) * block_n + tl.arange(0, block_n))[None, :], tl.arange(0, block_k)
    sums = tl.zeros((block_m, block_n), tl.float32)
    for start in range(0, k, block_k):
        left = tl.load(a + rows * k + (start + ks)[None, :], (rows < m) & (start + ks < k)[None, :], 0.0)
        right = tl.load(b + columns * k + (start + ks)[:, None], (columns < n) & (start + ks < k)[:, None], 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(out + rows * n + columns, sums.to(tl.bfloat16), (rows < m) & (columns < n))


@contextmanager
def _cold() -> Iterator[Path]:
    with TemporaryDirectory() as folder, mock.patch.dict(os.environ, TRITON_CACHE_DIR=f"{folder}/cache"):
        yield Path(folder)


def _autotune_seconds(shapes: Sequence[tuple[int, int, int]]) -> list[float]:
    sides = itertools.product((64, 128), (64, 128, 256), (64, 128), (4, 8), (3, 4))
    configs = [
        triton.Config({"block_m": m, "block_n": n, "block_k": k}, warps, stages) for m, n, k, warps, stages in sides
    ]
    tuned, seconds = triton.autotune(configs, key=["m", "n", "k"])(_textbook), []
    with _cold():
        for m, n, k in shapes:
            a, b, out = (torch.randn(*shape, device="cuda").bfloat16() for shape in ((m, k), (n, k), (m, n)))
            start = time.perf_counter()
            tuned[lambda c, m=m, n=n: (triton.cdiv(m, c["block_m"]), triton.cdiv(n, c["block_n"]))](a, b, out, m, n, k)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
    return seconds


class _Watch(Listener):
    """Notes the GPU memory in use, by all processes, as each problem ends."""

    def __init__(self) -> None:
        self.used: list[int] = []

    def progress(self, done: int, total: int) -> None:
        free, size = torch.cuda.mem_get_info()
        self.used.append(size - free)


def _tune_seconds(shapes: Sequence[tuple[int, int, int]], listener: Listener, out: Path | None = None) -> float:
    """The whole command: starting the workers, compiling, validating, timing, and writing the report."""
    with _cold() as folder:
        start, words = time.perf_counter(), ["x".join(map(str, shape)) for shape in shapes]
        summary = run(Options(shapes=words, dtype="bf16", layout="TN", out=out or folder, retune=True), listener)
        if summary.exit_status:
            raise RuntimeError("the tuner found no winner for a shape, or a wrong result")
        return time.perf_counter() - start


def beside_autotune() -> dict[str, Any]:
    first = _tune_seconds(SHAPES[:1], Listener())
    theirs = _autotune_seconds(SHAPES)
    return {
        "first shape, s": round(first, 2),
        "triton.autotune, first shape, s": round(theirs[0], 2),
        "triton.autotune, further shape, s": round(mean(theirs[1:]), 2),
    }


def whole_models(out: Path | None = None) -> dict[str, Any]:
    watch, shapes = _Watch(), [(m, n, k) for m in LLM_TOKENS for n, k in LLM_WEIGHTS]
    seconds = _tune_seconds(shapes, watch, out)
    quarter = len(watch.used) // 4
    peaks = [round(max(watch.used[part * quarter : (part + 1) * quarter]) / 2**30, 1) for part in range(4)]
    return {
        "shapes": len(shapes),
        "seconds": round(seconds, 1),
        "each, s": round(seconds / len(shapes), 3),
        "GPU memory by quarter, GiB": peaks,
    }
