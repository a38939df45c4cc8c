"""Exact rows, neighbours, the model, and tables that are stale or damaged."""

import json
from pathlib import Path

import pytest
import torch
import triton

import tritongemm
from tritongemm.bench.classes import LINEAR
from tritongemm.core import InputError, Problem, Solution, target_named
from tritongemm.selection.cost import estimate_us
from tritongemm.selection.lookup import Selector
from tritongemm.selection.table import Row, Stamp, Table

MI300 = target_named("gfx942")
TUNED = Solution.parse("portable 64x96x32 w4 s2 mfma=32")


def table_of(*sizes, solution=TUNED, stamp=Stamp("gfx942", 304, triton.__version__), timing="measured"):  # noqa: B008
    return Table(stamp, {LINEAR.key: {(*size, 1): Row(solution, 10.0, timing) for size in sizes}})


def explain(m, n, k, **options):
    a, weight = (torch.empty(rows, k, dtype=torch.bfloat16, device="meta") for rows in (m, n))
    return tritongemm.explain(a, weight.T, target="gfx942", **options)


@pytest.fixture
def load(tmp_path):
    def load(table):
        table.write(tmp_path / "table.json")
        return tritongemm.load_table(tmp_path)

    return load


def test_an_exact_row_then_a_near_one_then_the_model(load):
    load(table_of((1024, 1024, 1024)))
    exact, near, far = explain(1024, 1024, 1024), explain(1016, 1024, 1024), explain(8000, 8192, 8192)
    assert (exact.solution, exact.source, exact.timing, exact.time_us) == (TUNED, "exact", "measured", 10.0)
    assert (near.solution, near.source, near.timing) == (TUNED, "neighbours", "estimated")
    assert far.solution != TUNED


def test_a_row_serves_the_same_operands_with_another_epilogue(load):
    load(table_of((1024, 1024, 1024)))
    assert explain(1024, 1024, 1024, activation="relu", out_dtype=torch.float32).solution == TUNED


def test_a_column_major_output_finds_the_row_of_its_transpose(load):
    load(table_of((640, 1024, 512)))
    assert explain(1024, 640, 512, out=torch.empty(640, 1024, dtype=torch.bfloat16, device="meta").T).source == "exact"


def test_the_variable_names_tables_and_load_table_comes_first(tmp_path, monkeypatch, load):
    other = Solution.parse("portable 32x32x64 w4 s2")
    table_of((512, 512, 512), (96, 96, 96), solution=other).write(tmp_path / "other.json")
    monkeypatch.setenv("TRITONGEMM_TABLE", str(tmp_path / "other.json"))
    tritongemm.unload_tables()
    load(table_of((512, 512, 512)))
    assert (explain(512, 512, 512).solution, explain(96, 96, 96).solution) == (TUNED, other)


@pytest.mark.parametrize("name", ["gfx942", "sm_90"])
def test_there_is_no_cliff_off_the_shipped_grid(name):
    target, table = target_named(name), Table.read(Path(tritongemm.__file__).parent / f"selection/tables/{name}.json")
    with_table, alone = Selector(target, shipped=[table]), Selector(target)
    for m, n, k, batch in table.grids[LINEAR.key]:
        for size in ((m + 1, n, k), (max(m - 1, 1), n, k), (m, n + 1, k), (m, n, k - 1), (2 * m, 2 * n, 2 * k)):
            problem = Problem(LINEAR, *size, batch)
            chosen, best = estimate_us(problem, [each.choose(problem).solution for each in (with_table, alone)], target)
            assert chosen < 1.35 * best


@pytest.mark.parametrize(
    ("stamp", "words", "used"),
    [
        (Stamp("gfx942", 228, triton.__version__), "on 228 CUs, not 304", True),
        (Stamp("gfx942", 304, "3.1.0"), "with Triton 3.1.0", True),
        (Stamp("sm_90", 132, triton.__version__), "for sm_90, not gfx942", False),
    ],
)
def test_a_stale_table_warns(load, stamp, words, used):
    load(table_of((1024, 1024, 1024), stamp=stamp))
    with pytest.warns(UserWarning, match=words):
        assert (explain(1024, 1024, 1024).solution == TUNED) == used


@pytest.mark.parametrize(
    "text",
    ["portable 512x512x256 w1 s2", "portable 0x-16x7 w3 s0", "hopper 128x128x64 w8 s4", "cutlass 64x64x64 w4 s2"],
)
def test_an_illegal_row_warns_and_is_passed_over(load, text):
    load(table_of((1024, 1024, 1024), solution=Solution.parse(text)))
    with pytest.warns(UserWarning, match="The row is not used"):
        assert explain(1024, 1024, 1024).solution != Solution.parse(text)


def test_an_estimated_portable_row_does_not_displace_the_hopper_kernel():
    slow = table_of(
        (4096, 4096, 4096),
        solution=Solution.parse("portable 64x64x64 w4 s3"),
        stamp=Stamp("sm_90", 132, ""),
        timing="estimated",
    )
    selector = Selector(target_named("sm_90"), [slow])
    assert {selector.choose(Problem(LINEAR, m, 4096, 4096)).solution.kernel for m in (4096, 4090)} == {"hopper"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "no whole table"),
        (lambda text: "", "no whole table"),
        (lambda text: "[" * 100_000, "recursion"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade tritongemm"),
        (lambda text: text.replace('"cus": 304', '"cus": "many"'), "stamp must have"),
        (lambda text: text.replace("[64, 64", "[-64, 64"), "the row"),
        (lambda text: text.replace("10.0", "NaN"), "the row"),
        (lambda text: text.replace("10.0", "9" * 400), "the row"),
        (lambda text: text.replace('"m", "n"', '"n", "m"'), "its columns must be"),
        (lambda text: text.replace("TN ->", "TN"), "is no problem type"),
        (lambda text: text.replace("mfma=32", "__import__=os"), "is no solution"),
    ],
)
def test_a_damaged_table_gets_a_clear_error(tmp_path, damage, words):
    table_of((64, 64, 64)).write(path := tmp_path / "table.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=f"table.json.*{words}"):
        tritongemm.load_table(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_that_an_editor_saved_reads_the_same(tmp_path, encoding):
    (table := table_of((64, 64, 64))).write(path := tmp_path / "table.json")
    path.write_bytes(json.dumps(json.loads(path.read_text()), indent=4).replace("\n", "\r\n").encode(encoding))
    assert Table.read(path).grids == table.grids


def test_an_estimate_never_replaces_a_measurement():
    table = table_of((64, 64, 64))
    table.merge(table_of((64, 64, 64), (32, 32, 32), timing="estimated"))
    assert [row.timing for _, row in sorted(table.grids[LINEAR.key].items())] == ["estimated", "measured"]


def test_a_table_that_was_merged_as_text_loses_no_row(tmp_path):
    table_of((64, 64, 64)).write(path := tmp_path / "table.json")
    rows = json.dumps([[side, 64, 64, 1, str(TUNED), 1.0, "estimated", None, False] for side in (64, 32)])
    more = f'], "{LINEAR.key}": {rows}, "bf16 bf16 TN -> bf16": {rows.replace("[32", "[16")} }}}}'
    path.write_text(path.read_text().rpartition("]")[0] + more)
    timings = {size[0]: row.timing for size, row in Table.read(path).grids[LINEAR.key].items()}
    assert timings == {64: "measured", 32: "estimated", 16: "estimated"}
