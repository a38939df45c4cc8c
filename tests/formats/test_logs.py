"""hipBLASLt, rocBLAS and TunableOp logs."""

import pytest

from tritongemm.core import Storage
from tritongemm.formats import limits

SIZES = "-m 128 -n 32 -k 64"
LT = f"hipblaslt-bench --api_method c {SIZES} --transA T --transB N --alpha -1.000000 --beta 0.000000"


@pytest.mark.parametrize(
    "line, key",
    [
        (f"[rank0] {LT} --a_type bf16_r --b_type bf16_r --d_type f32_r", "bfloat16 bfloat16 TN -> float32"),
        (f"{LT} -r f32_r --compute_type xf32_r", "float32>tf32 float32>tf32 TN -> float32"),
        (
            f"{LT} --bias_vector --bias_type f32_r --activation_type gelu",
            "float16 float16 TN -> float16 bias=n bias_dtype=float32 activation=gelu_tanh",
        ),
        (
            f"{LT} --a_type f8_r --scaleA v --scaleB 0 --scaleD",
            "float16 float8_e4m3fnuz TN -> float16 scale_b=1xall scale_out",
        ),
        (
            f"{LT} --gradient --use_e --activation_type gelu --bias_vector --bias_source a",
            "float16 float16 TN -> float16 bias_dtype=float16 activation=dgelu_tanh aux gradient bias_grad=b",
        ),
        (
            "- { function: matmul, M: 128, N: 32, K: 64, transA: N, transB: T, beta: 1, bias_vector: false }",
            "float16 float16 NT -> float16 c",
        ),
        (
            f"./rocblas-bench -f gemm -r f64_c --transposeA C --transposeB N {SIZES} --beta 1",
            "complex128 complex128 TN -> complex128 conjugate_b c",
        ),
        (f"./rocblas-bench -f gemm_batched -r s {SIZES} --batch 1", "float32 float32 NN grouped=list -> float32"),
        (
            "- { rocblas_function: \"rocblas_dgemm\", transA: 'T', transB: 'T', M: 128, N: 32, K: 64 }",
            "float64 float64 TT -> float64",
        ),
        ("GemmTunableOp_Half_TN,tn_128_32_64_ld_64_64_128", "float16 float16 TN -> float16"),
        ("GemmTunableOp_tf32_NN,nn_128_32_64,Default,0.01", "float32>tf32 float32>tf32 NN -> float32"),
        (
            "GemmAndBiasTunableOp_BFloat16_TN,tn_128_32_64_ld_64_64_128",
            "bfloat16 bfloat16 TN -> bfloat16 bias=n bias_dtype=bfloat16",
        ),
        (
            "ScaledGemmTunableOp_Float8_e5m2_Float8_e4m3fn_float_TN,tn_128_32_64_ld_64_64_128_rw_1_bias_None",
            "float8_e4m3fn float8_e5m2 TN -> float32 scale_a=1xall scale_b=1xall",
        ),
    ],
)
@pytest.mark.parametrize("name", ["run.log", "run.csv"])
def test_a_line(read_text, line, key, name):
    (group,) = read_text(line, name).groups
    (problem,) = group.problems
    assert (problem.type.key, problem.m, problem.n, problem.k, problem.batch) == (key, 32, 128, 64, 1)
    assert group.blas_axes and group.sizes == ((128, 32, 1, 64),)


def test_leading_dimensions_and_batches(read_text):
    lines = [
        f"{LT} --lda 72 --ldb 64 --ldd 136 --stride_a 9216 --stride_b 4096 --batch_count 3",
        "GemmStridedBatchedTunableOp_Half_TN,tn_128_32_64_B_5_ld_64_80_128",
    ]
    first, second = read_text("\n".join(lines), "run.log").groups[0].problems
    assert (first.batch, first.b, first.a, first.out) == (3, Storage(72), Storage(batch_stride=4096), Storage(136))
    assert (second.batch, second.a) == (5, Storage(80))


def test_calls_are_counted_and_other_lines_passed_over(read_text):
    profile = "- { function: matmul, M: 128, N: 32, K: 64, transA: T, transB: N, call_count: 9 }"
    others = ["epoch 1", "./rocblas-bench -f axpy -n 5", "built hipblaslt-bench", LT.replace("-n 32", "-n 0")]
    workload = read_text("\n".join([LT, "", *others, LT, profile, f"{LT} --swizzleA", LT[:40]]), "run.yaml")
    assert [(group.calls, group.skipped) for group in workload.groups] == [((11,), None), ((), "swizzleA")]
    assert workload.passed_over[0][1] == 4
    (error,) = workload.errors
    assert "run.yaml:10: " in str(error)


def test_a_log_with_no_gemm_or_an_endless_line_is_an_error(read_text):
    assert "found no" in str(read_text("hello\n", "run.log").errors[0])
    assert "characters in a line" in str(read_text("x" * (2 << 20), "run.log").errors[0])


@pytest.mark.parametrize(
    "line, end",
    [
        (f"{LT} --a_type bf16_r --b_type bf16_r", "-k 6"),
        (f"{LT} --a_type bf16_r --b_type bf16_r", "--a_ty"),
        ("- { function: matmul, M: 128, N: 32, K: 64, transA: T }", "K: 6"),
        ("GemmTunableOp_Half_TN,tn_128_32_64_ld_64_64_128", "_32_6"),
    ],
)
def test_a_last_line_that_a_killed_program_left_is_an_error(read_text, line, end):
    workload = read_text(f"{line}\n{line[: line.index(end) + len(end)]}", "run.log")
    assert [(group.sizes, group.calls) for group in workload.groups] == [(((128, 32, 1, 64),), (1,))]
    assert "run.log:2: " in str(workload.errors[0]) and "cut short" in str(workload.errors[0])


def test_lines_that_differ_only_in_alpha_and_call_count_are_parsed_once(read_text, monkeypatch):
    monkeypatch.setattr(limits, "PROBLEMS", 1)
    lines = [f"- {{ function: matmul, M: 8, N: 8, K: 8, alpha: -{i}.5e-3, call_count: {i} }}\n" for i in range(1, 5)]
    assert read_text("".join(lines), "run.log").groups[0].calls == (10,)
