"""shapes.yaml, CSV files and --shape."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritongemm import formats
from tritongemm.core import ACTIVATIONS, TARGETS, DType, Epilogue, Problem, ProblemType, Scale, Storage

H100 = TARGETS["sm_90"]
CSV = "m,n,k,batch,dtype,layout,calls\n32,128,64,2,fp16,TN,5\n1,2,3,,fp16,TN,\n32,128,64,2,fp16,TN,1\n"


def every_field(kind, **strategies):
    return st.builds(kind, **(dict.fromkeys(kind.__dataclass_fields__, ...) | strategies))


sizes = st.integers(1, 2**31 - 1)
stored = st.sampled_from([dtype for dtype in DType if dtype is not DType.TF32])
scales = st.none() | every_field(Scale, rows=st.integers(0, 128), k=st.integers(0, 128))
storages = st.builds(Storage, *[st.integers(0, 2**40)] * 3)
epilogues = every_field(Epilogue, activation=st.sampled_from([None, *ACTIVATIONS]))
kinds = every_field(ProblemType, a=stored, b=stored, scale_a=scales, scale_b=scales, epilogue=epilogues)
problems = st.builds(Problem, kinds, sizes, sizes, sizes, st.integers(1, 3), *[storages] * 4).map(
    lambda p: replace(p, members=((p.m, p.n, p.k),) * p.batch) if p.type.grouping == "list" else p
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(problems, st.integers(1, 10**12), min_size=1, max_size=3))
def test_any_problem_round_trips(tmp_path_factory, calls):
    for problem in calls:
        assert formats.problem_from_dict(json.loads(json.dumps(formats.problem_to_dict(problem)))) == problem
    path = tmp_path_factory.mktemp("shapes") / "shapes.yaml"
    formats.write_shapes(path, calls)
    groups = formats.read([path], H100).groups
    assert {p: count for group in groups for p, count in zip(group.problems, group.calls, strict=True)} == calls


def test_a_hand_edited_shapes_file(read_text):
    entries = ["m: 1, n: 2, k: 3, dtype: fp8", "m: 0, n: 2, k: 3, dtype: fp8", "m: 1, n: 2, k: 3, dtpe: fp8"]
    workload = read_text("problems:\n" + "".join(f"- {{{entry}}}\n" for entry in entries))
    assert workload.groups[0].problems[0].type == ProblemType(DType.E4M3_FNUZ, DType.E4M3_FNUZ, DType.BF16)
    assert workload.passed_over[0][1] == 1
    assert "config.yaml:4: unknown key 'dtpe' (did you mean dtype?)" in str(workload.errors[0])
    assert "newer tritongemm" in str(read_text("format: 2\nproblems: []").errors[0])


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace(",", ";").replace("128", "128,00"),
        CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CSV.upper().replace(",", " , ").encode("utf-8-sig"),
        "Shapes of 2024, by layer\n\n" + CSV.replace("\n", "\n,,,\n\n") + "Total,,,,,,7\n",
        "Problems:\n" + CSV.replace("5\n", "5\n# n,m,k\n"),
        "# "
        + CSV.replace("1,2,3,", "# k,n,m,batch,dtype,layout,calls\n3,2,1,").replace(
            "\n32,128,64,2,fp16,TN,1", "\n64,128,32,2,fp16,TN,1"
        ),
        "\n".join(",".join(f'"{cell}"' for cell in reversed(line.split(","))) for line in CSV.splitlines()),
    ],
)
def test_csv_as_people_save_it(read_text, text):
    workload = read_text(text, "shapes.csv")
    kind = ProblemType(DType.FP16, DType.FP16, DType.FP16, b_along_k=True)
    (group,) = workload.groups
    assert (group.problems, group.calls) == ((Problem(kind, 32, 128, 64, 2), Problem(kind, 1, 2, 3)), (6, 1))
    assert not (workload.errors or workload.warnings or group.blas_axes)


def test_a_quoted_cell_may_span_lines(read_text):
    text = 'm,n,k,note,dtype\n# a comment\n1,2,3,"two\nlines",fp16\n'
    assert read_text(text, "shapes.csv").groups[0].problems[0].type.a is DType.FP16
    assert "shapes.csv:3: broken CSV" in str(read_text(text.replace('s"', "s"), "shapes.csv").errors[0])


def test_csv_with_only_sizes(read_text):
    workload = read_text("1.0,2.0,3.0\n4,5,6\n", "shapes.csv")
    assert workload.groups[0].sizes == ((1, 2, 1, 3), (4, 5, 1, 6)) and "taken as bf16" in workload.notices[0]
    workload = read_text("m,n,k,note\n1,2,3,hi\n", "shapes.txt", dtype="int8", layout="TN")
    assert workload.groups[0].problems[0].type.key == "int8 int8 TN -> int32"
    assert "unknown column 'note'" in workload.warnings[0] and not workload.notices


@pytest.mark.parametrize(
    "row, cause",
    [
        ("1,2", "k is missing"),
        ("#N/A,2,3", "m must be a whole number"),
        ("1,2,0", "at least 1"),
        ("1,2,4.000", "k must be a whole number"),
        ("1,2,4,096", "4 cells for the 3 columns"),
    ],
)
def test_a_bad_row_loses_only_itself(read_text, row, cause):
    workload = read_text(f"m,n,k\n{row}\n7,8,9\n", "shapes.csv")
    assert "shapes.csv:2: " in str(workload.errors[0]) and cause in str(workload.errors[0])
    assert workload.groups[0].sizes == ((7, 8, 1, 9),)


def test_a_trace_of_more_rows_than_the_limit_on_problems(read_text):
    rows = "".join(f"{step},1,2,3,{step}\n" for step in range(1, 100_002))
    assert read_text("time,m,n,k,calls\n" + rows, "shapes.csv").groups[0].calls == (100_001 * 50_001,)


def test_shapes_from_the_command_line():
    (group,) = formats.read([], H100, dtype="f32x", layout="tn", words=["4096x1024X64", "1x2x3x4"]).groups
    assert group.sizes == ((4096, 1024, 1, 64), (1, 2, 4, 3))
    assert group.problems[0].type.key == "float32>tf32 float32>tf32 TN -> float32"


@pytest.mark.parametrize("shape, dtype", [("4096x4096", "bf16"), ("1x0x1", "bf16"), ("1xax1", "bf16"), ("1x1x1", "x")])
def test_a_bad_shape_is_refused(shape, dtype):
    workload = formats.read([], H100, dtype=dtype, words=[shape, "8x8x8"])
    assert f"--shape {shape}: " in str(workload.errors[0])
    assert len(workload.groups) == (dtype == "bf16")
