"""Files as people save them, folders, and the stated limits."""

import re
import time
from pathlib import Path

import pytest

from tritongemm import formats
from tritongemm.core import TARGETS
from tritongemm.formats import limits
from tritongemm.formats.findings import Tally

CONFIG = """\
# Größe
GlobalParameters: {DataInitTypeBeta: 0}
BenchmarkProblems:
  - - {DataType: H, TransposeA: True, TransposeB: False, Batched: True}
    - ForkParameters:
        - DepthU: [32, 64]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [128, 32, 1, 64]
LibraryLogic: {ArchitectureName: gfx950}
"""
SAME = {
    "bom": CONFIG.encode("utf-8-sig"),
    "utf-16": CONFIG.encode("utf-16"),
    "windows-1252": CONFIG.encode("cp1252"),
    "crlf": CONFIG.replace("\n", "\r\n"),
    "lower case": CONFIG.lower(),
    "upper case": CONFIG.upper(),
    "numbers for booleans": CONFIG.replace("True", "1").replace("False", "0"),
    "duplicate key": CONFIG.replace("{DataType", "{DataType: S, DataType"),
    "merge key": CONFIG.replace("{DataType: H", "{<<: &base {DataType: H, TransposeA: False}"),
    "hex, quotes and zeros": CONFIG.replace("[128, 32, 1, 64]", "[0x80, '32', 1.0, 064]"),
    "empty sections": CONFIG.replace("64]\n      B", "64]\n        - StaggerU:\n      JoinParameters:\n      B"),
}
ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 25))
HUNDRED = list(range(1, 101))
PAST_A_LIMIT = {
    "characters in a YAML file": "#" * (17 << 20),
    "levels of nesting": "a: " + "[" * 500,
    "values, with aliases expanded": ALIASES,
    "sizes in the ranges": CONFIG.replace("Exact: [128, 32, 1, 64]", "Range: [[1, 2000000000], [1, 99999], [1], 0]"),
    "fork combinations that differ": CONFIG.replace(
        "DepthU: [32, 64]", f"{{DepthU: &h {HUNDRED}, GlobalSplitU: *h, WorkGroupMapping: *h, MaxOccupancy: *h}}"
    ),
    "members": CONFIG.replace("{DataType", "{StridedBatched: 0, DataType").replace(", 1, ", ", 2000000000, "),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_reads_as_the_clean_file(read_text, variant):
    clean = read_text(CONFIG)
    assert len(clean.groups[0].forks) == 2
    assert read_text(SAME[variant]) == clean


@pytest.mark.parametrize(
    "text, message",
    [
        (CONFIG.replace("[32, 64]", "[32, 64"), "config.yaml:7: broken YAML"),
        (CONFIG.replace("      Bench", "\tBench"), "config.yaml:7: broken YAML"),
        (CONFIG.replace("DepthU", "DeptU"), "config.yaml:6: unknown fork parameter"),
        (CONFIG.replace("DataType: H", "DataType: Q"), "config.yaml:4: DataType cannot be 'Q'"),
        (CONFIG.replace("DataType: H, ", ""), "config.yaml:4: the problem type has no DataType"),
        (CONFIG.replace("A: True", "A: maybe"), "config.yaml:4: TransposeA cannot be 'maybe'"),
        ("a: !!python/name:os.getcwd", "config.yaml:1: the tag"),
        ("a: &a [*a]", "config.yaml:1: the alias *a"),
        ("GlobalParameters:\nBenchmarkProblems:", "config.yaml:2: BenchmarkProblems is missing or empty"),
        ("", "no Tensile config"),
        ("- 1", "no Tensile config"),
        (bytes(range(256)), "broken YAML"),
    ],
)
def test_one_message_names_the_file_and_the_place(read_text, text, message):
    (error,) = read_text(text).errors
    assert message in str(error) and "\n" not in str(error)


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_past_a_limit_the_refusal_is_quick(read_text, limit):
    start = time.process_time()
    workload = read_text(PAST_A_LIMIT[limit])
    assert time.process_time() - start < 2
    assert not workload.groups and "over the limit" in str(workload.errors[0]) and limit in str(workload.errors[0])


@pytest.mark.parametrize(
    "name, line",
    [("run.log", "hipblaslt-bench -m {} -n 64 -k 64 --alpha 1 --transA T\n"), ("shapes.csv", "{},64,64\n")],
)
def test_too_many_calls_are_refused_before_any_is_parsed(read_text, monkeypatch, name, line):
    monkeypatch.setattr(Tally, "add", lambda *_: pytest.fail("a call was parsed"))
    (error,) = read_text("".join(map(line.format, range(1, limits.PROBLEMS + 2))), name).errors
    assert "over the limit of 100,000 distinct calls" in str(error)


@pytest.mark.parametrize(
    "old, new, warning",
    [
        ("GlobalParameters: {DataInitTypeBeta: 0}", "GlobalParameters:\nDataInitTypeBeta: 0", "is not indented under"),
        ("GlobalParameters", "GLOBAL_PARAMETERS", "did you mean GlobalParameters?"),
        ("Batched: True", "Batched: True, UseE: True", "UseE has no effect"),
    ],
)
def test_a_setting_that_takes_no_effect_is_named(read_text, old, new, warning):
    (found,) = read_text(CONFIG.replace(old, new)).warnings
    assert warning in found


@pytest.mark.parametrize("comment", ["hipblaslt-bench -m 8 -n 8 -k 8", "M, N, batch, K"])
def test_a_comment_does_not_make_a_config_another_kind_of_file(read_text, comment):
    assert read_text(f"# {comment}\n{CONFIG}", "config.txt").groups[0].sizes == ((128, 32, 1, 64),)


def test_two_lists_of_sizes_are_both_run(read_text):
    workload = read_text(CONFIG.replace("LibraryLogic", "        - ProblemSizes: [Exact: [1, 2, 3, 4]]\nLibraryLogic"))
    assert workload.groups[0].sizes == ((128, 32, 1, 64), (1, 2, 3, 4))


def test_unmapped_combinations_are_only_counted(read_group):
    group = read_group(dict.fromkeys(("StaggerU", "LdsPadA", "LdsPadB", "VectorWidth", "InnerUnroll"), HUNDRED))
    assert group.fork_combinations == group.forks[0].combinations == 100**5


def test_a_folder_is_read_whole_despite_bad_files(tmp_path):
    files = {"a.yaml": "[", "sub/b.yml": CONFIG, "c.csv": "m,n,k\n1,2,3", "notes.txt": "hi", ".old/d.yaml": "["}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "empty").mkdir()
    (tmp_path / "gone.yaml").symlink_to("nowhere")
    paths = [tmp_path, tmp_path / "c.csv", tmp_path / "missing.yaml", tmp_path / "empty"]
    workload = formats.read(paths, TARGETS["sm_90"])
    assert [group.sizes for group in workload.groups] == [((1, 2, 1, 3),), ((128, 32, 1, 64),)]
    broken, dangling, missing, empty = map(str, workload.errors)
    assert "gone.yaml: No such file" in dangling
    assert "broken YAML" in broken and "missing.yaml: No such file" in missing and "holds no GEMMs" in empty
    assert "notes.txt" in workload.warnings[0]
    assert formats.architectures(paths) == ["gfx950"]


def test_a_bad_group_does_not_stop_the_next(read_text):
    workload = read_text(CONFIG.replace("    - ForkP", "    - {ForkParameters: [Nope: [1]]}\n    - ForkP"))
    assert len(workload.errors) == len(workload.groups) == 1


@pytest.mark.parametrize("page", ["tensile.md", "inputs.md"])
def test_the_examples_in_the_docs_are_read(read_text, page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    workloads = [
        read_text(body, f"example.{kind}") for kind, body in re.findall(r"```(yaml|csv)\n(.*?)```", text, re.S)
    ]
    assert workloads and all(each.groups and not (each.errors or each.warnings) for each in workloads)
