import subprocess
import sys

import pytest

from tritongemm.cli import main

CONFIG = """\
GlobalParameters: {{DataInitTypeAlpha: 2, DataInitTypeBeta: 1}}
BenchmarkProblems:
- - {{OperationType: GEMM, {types}, ComputeDataType: S, TransposeA: 0, TransposeB: 1, UseBeta: true, Batched: true}}
  - ForkParameters:
    - MatrixInstruction: {instructions}
    - {depth}
    BenchmarkFinalParameters:
    - ProblemSizes: {sizes}
"""
PARTS = {
    "types": "DataType: H, DestDataType: H, HighPrecisionAccumulate: true",
    "instructions": "[[16, 16, 16, 1, 1, 2, 1, 2, 1]]",
    "depth": "DepthU: [32]",
    "sizes": "[{Exact: [70, 20, 1, 40]}]",
}


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Writes a small Tensile config in the working folder, which is the test's own."""
    monkeypatch.chdir(tmp_path)

    def write(name="config.yaml", **parts):
        (tmp_path / name).write_text(CONFIG.format(**PARTS | parts))
        return name

    return write


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `tritongemm` in this process."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tritongemm", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(words, ended.value.code, *capsys.readouterr())

    return run
