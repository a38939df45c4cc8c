"""The package as a user installs it, and runs it far from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP_OPTIONS = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]

USE = """
import sys, torch, tritongemm
from pathlib import Path
from tritongemm.selection.table import SHIPPED, Table

site, device = sys.argv[1:]
assert Path(tritongemm.__file__).is_relative_to(site) and SHIPPED.is_relative_to(site)
a = torch.ones(32, 32, dtype=torch.float16, device=device)
assert tritongemm.gemm(a, a, backend="triton").eq(32).all()

for path in SHIPPED.glob("*.json"):
    m, n, k, _ = next(size for size in Table.read(path).grids["bfloat16 bfloat16 TN -> bfloat16"] if size[3] == 1)
    x, weight = (torch.empty(rows, k, dtype=torch.bfloat16, device="meta") for rows in (m, n))
    assert tritongemm.explain(x, weight.T, target=path.stem).source == "exact"
assert tritongemm.explain(a, a, target="sm_80").solution.block_m
"""


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


def files_of(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if "__pycache__" not in path.parts}


@pytest.fixture
def source(tmp_path):
    """A copy, so that the build leaves nothing in the checkout."""
    shutil.copytree(ROOT / "tritongemm", tmp_path / "source" / "tritongemm")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "source")
    return tmp_path / "source"


def as_wheel(source):
    run(sys.executable, "-m", "pip", "wheel", *PIP_OPTIONS, "--wheel-dir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--no-verify", "--message", "All"]):
        run(*git, *words)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("published", [as_wheel, as_git_url])
def test_an_installed_copy_tunes_and_serves(published, source, tmp_path, device, compiling_env):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", *PIP_OPTIONS, "--no-compile", "--target", site, published(source))
    assert files_of(site / "tritongemm") == files_of(ROOT / "tritongemm")

    environment = compiling_env | {"PYTHONPATH": str(site)}
    interpreting = {"TRITON_INTERPRET": "1"} if device == "cpu" else {}
    run(sys.executable, "-c", USE, site, device, cwd=tmp_path, env=environment | interpreting)
    tune = ["tune", "--shape", "64x64x64", "--dtype", "bf16", "--out", "run"]
    run(site / "bin" / "tritongemm", *tune, cwd=tmp_path, env=environment)
    assert {"results.csv", "table.json", "report.html"} <= {path.name for path in (tmp_path / "run").iterdir()}


def test_tables_are_shipped():
    from tritongemm.selection.table import SHIPPED

    assert {"sm_90", "gfx942"} <= {path.stem for path in SHIPPED.glob("*.json")}


def test_the_import_is_light_and_every_public_name_loads():
    code = """
import sys, tritongemm
assert not {"pandas", "yaml", "torch", "triton"} & sys.modules.keys()
tritongemm.gemm, tritongemm.explain, tritongemm.load_table, tritongemm.linear, tritongemm.quantize
assert not {"pandas", "yaml"} & sys.modules.keys() and not sys.modules["torch"].cuda.is_initialized()
assert all(callable(getattr(tritongemm, name)) for name in tritongemm.__all__[1:])
"""
    run(sys.executable, "-c", code)
