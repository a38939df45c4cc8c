import json
from pathlib import Path

import pytest
import torch

from tritongemm.core import DType, Epilogue, ProblemType, Scale, Solution
from tritongemm.core.keys import type_from_key
from tritongemm.selection.table import Row, Stamp, Table

KEY = "float16 float16 NN -> float16"
SMALL, LARGE = (Solution("portable", side, side, 32, 4, 2) for side in (32, 64))


@pytest.fixture
def table(tmp_path):
    def write(name, rows, architecture="gfx942", key=KEY):
        grid = {(m, 32, 32, 1): Row(solution, 5.0, timing) for m, solution, timing in rows}
        Table(Stamp(architecture, 304, "3.6.0"), {key: grid}).write(tmp_path / name)
        return tmp_path / name

    return write


def test_show_merge_and_diff(cli, table, tmp_path):
    old = table("old.json", [(32, SMALL, "measured"), (64, SMALL, "estimated")])
    new = table("new.json", [(32, LARGE, "estimated"), (64, LARGE, "estimated"), (96, LARGE, "estimated")])
    assert cli("table", "merge", old, new, "--out", tmp_path).returncode == 0
    shown = cli("table", "show", tmp_path).stdout
    assert "3 rows, 1 types, 2 solutions" in shown
    assert f"32x32x32x1 {SMALL} 5.0 measured" in " ".join(shown.split())
    changes = cli("table", "diff", old, tmp_path)
    assert (changes.returncode, changes.stdout.splitlines()[-1]) == (1, "1 added, 0 removed, 1 changed, 1 alike")
    assert cli("table", "diff", old, old).returncode == 0


def test_merge_does_not_write_over_other_rows(cli, table, tmp_path):
    one, other = (table(f"{m}.json", [(m, SMALL, "measured")]) for m in (32, 64))
    done = cli("table", "merge", one, "--out", other)
    assert (done.returncode, "would be lost" in done.stderr, *Table.read(other).grids[KEY]) == (
        2,
        True,
        (64, 32, 32, 1),
    )
    assert cli("table", "merge", table("same size.json", [(64, LARGE, "estimated")]), "--out", other).returncode == 2
    for _ in range(2):
        assert cli("table", "merge", one, other, "--out", f"{tmp_path}/new/").returncode == 0
    assert len(Table.read(tmp_path / "new" / "table.json")) == 2


def test_bad_tables_are_refused(cli, table, tmp_path):
    mixed = cli("table", "merge", table("a.json", []), table("b.json", [], "sm_90"), "-o", tmp_path / "c.json")
    assert (mixed.returncode, (tmp_path / "c.json").exists()) == (2, False)
    assert cli("table", "show", tmp_path / "missing.json").returncode == 2
    assert (
        "'x' is no problem type" in cli("table", "verify", table("d.json", [(32, SMALL, "measured")], key="x")).stderr
    )


@pytest.mark.skipif(bool(torch.version.hip), reason="an AMD GPU would measure")
def test_verify_finds_an_illegal_winner_and_keeps_measurements(cli, table, tmp_path):
    illegal = Solution("portable", 512, 512, 256, 1, 2)
    done = cli("table", "verify", table("t.json", [(32, SMALL, "measured"), (64, illegal, "measured")]), "-o", tmp_path)
    assert (done.returncode, "2 rows, 1 ok, 1 rejected" in done.stdout) == (1, True)
    assert Table.read(tmp_path).grids == {KEY: {(32, 32, 32, 1): Row(SMALL, 5.0, "measured")}}


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"a_along_k": False, "round_a": DType.TF32, "conjugate_b": True, "grouping": "rows"},
        {"b_along_k": True, "scale_a": Scale(1, 32, DType.E8M0), "scale_b": Scale(1), "round_b": DType.E4M3},
        {"scale_a": Scale(), "epilogue": Epilogue(True, "m", DType.FP32, activation="silu", amax=True, bias_grad="a")},
    ],
)
def test_a_type_is_read_back_from_its_key(parts):
    kind = ProblemType(DType.FP32, DType.BF16, DType.E5M2, **parts)
    assert type_from_key(kind.key) == kind


def test_conformance_counts(cli, config):
    config("a.yaml"), config("same type.yaml", depth="DepthU: [32, 64]")
    assert cli("conformance", ".", "--interpret", "--out", "counts.json").returncode == 0
    counts = json.loads(Path("counts.json").read_text())
    assert [counts["mapped"][name] for name in ("files_mapped", "solutions", "problem_types")] == [2, 3, 1]
    assert counts["compiled"]["passed"] == counts["interpreted"]["passed"] == 1
    config("bad.yaml", depth="DeptU: [32]")
    done = cli("conformance", ".", "--map-only")
    assert (done.returncode, "bad.yaml:6" in done.stderr, "compiled" in done.stdout) == (1, True, False)
