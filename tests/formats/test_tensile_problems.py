"""ProblemType, ProblemSizes and GlobalParameters."""

import pickle

import pytest

from tritongemm.core import DType, Epilogue, InputError, Scale, Storage
from tritongemm.core.arithmetic import MX
from tritongemm.formats import Init

ACTIVE = {"Activation": True, "ActivationType": "all"}


@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
def test_blas_axes_become_torch_axes(read_group, layout):
    group = read_group(TransposeA=layout[0] == "T", TransposeB=layout[1] == "T")
    (problem,) = group.problems
    assert (problem.m, problem.n, problem.k, problem.type.layout) == (32, 128, 64, layout)
    assert group.sizes == (group.as_written(problem),) == ((128, 32, 1, 64),)
    assert pickle.loads(pickle.dumps(group)) == group


@pytest.mark.parametrize(
    "block, target, family, out",
    [
        ({"DataType": "s", "F32XdlMathOp": "x"}, "gfx942", "float32>tf32 float32>tf32", "float32"),
        ({"DataType": "F8"}, "gfx942", "float8_e4m3fnuz float8_e4m3fnuz", "float8_e4m3fnuz"),
        ({"DataType": "F8"}, "sm_90", "float8_e4m3fn float8_e4m3fn", "float8_e4m3fn"),
        ({"DataType": "F8N", "DestDataType": 7}, "sm_90", "float8_e4m3fnuz float8_e4m3fnuz", "bfloat16"),
        ({"DataType": "F8B8", "DestDataType": "H"}, "sm_90", "float8_e5m2 float8_e4m3fn", "float16"),
        ({"DataType": "H", "DataTypeA": "S"}, "sm_90", "float16 float32>float16", "float16"),
        ({"DataType": "H", "DataTypeA": "F8"}, "sm_90", "float16 float8_e4m3fn", "float16"),
        ({"DataType": "complexDouble"}, "sm_90", "complex128 complex128", "complex128"),
    ],
)
def test_types(read_group, block, target, family, out):
    kind = read_group(target=target, **block).problems[0].type
    assert (kind.family, kind.out) == (f"{family} NT", out)


def test_4xi8_counts_k_in_words(read_group):
    sizes = [{"Exact": [128, 32, 1, 64, 0, 0, 80, 40]}]
    group = read_group({"DepthU": [16]}, sizes, DataType="4xi8", DestDataType="I", TransposeA=True)
    (problem,) = group.problems
    assert (problem.type.a, problem.k, problem.b.leading, problem.a.leading) == (DType.INT8, 256, 320, 40)
    assert group.forks[0].solution.block_k == 64


def test_what_belongs_to_tensiles_a_belongs_to_torchs_b(read_group):
    kind = read_group(DataType="C", ComplexConjugateA=True).problems[0].type
    assert (kind.conjugate_a, kind.conjugate_b) == (False, True)
    kind = read_group(DataType="F4", DestDataType="S", MXBlockA=32).problems[0].type
    assert (kind.scale_a, kind.scale_b) == (None, MX)
    fills = read_group(settings={"DataInitTypeAB": 1, "DataInitTypeA": 12, "DataInitTypeScaleA": 0}).settings.fills
    assert (fills.a, fills.b, fills.scale_a, fills.scale_b) == (Init.ONE, Init.SIN, Init.TWO, Init.ZERO)


def test_run_arguments_multiply_the_problems(read_group):
    runs = {
        "BiasTypeArgs": ["s", "h"],
        "ActivationArgs": [[{"Enum": "none"}], [{"Enum": "Gelu"}]],
        "FactorDimArgs": [0, 1],
    }
    group = read_group(runs=runs, UseBias=3, UseScaleAlphaVec=1, UseScaleAB="Vector", **ACTIVE)
    assert len(group.sizes) == 1 and group.problems[0].type.scale_a == Scale(rows=1)
    assert {problem.type.epilogue for problem in group.problems} == {
        Epilogue(c=True, bias=axis, bias_dtype=dtype, alpha_vector="n", activation=activation)
        for axis in "nm"
        for dtype in (DType.FP32, DType.FP16)
        for activation in (None, "gelu_tanh")
    }


@pytest.mark.parametrize(
    "block, expected",
    [
        ({"UseScaleCD": True, "OutputAmaxD": True}, "c scale_c scale_out amax"),
        ({"UseBeta": False, "UseScaleCD": True}, "scale_out"),
        ({"UseBias": 1, "SetConstStrideBias": [[2, -1]]}, "c bias=n bias_dtype=float32 bias_batched"),
        ({"UseE": True, **ACTIVE}, "c activation=dgelu_tanh aux"),
        ({"Gradient": True, **ACTIVE}, "c activation=dgelu_tanh aux gradient"),
        ({"Gradient": True, "UseBias": 1, "BiasSrc": "A"}, "c bias_dtype=float32 bias_grad=b"),
    ],
)
def test_epilogues(read_group, block, expected):
    group = read_group(runs={"ActivationArgs": [[{"Enum": "dgelu"}]]}, **block)
    assert str(group.problems[0].type.epilogue) == expected


def test_an_activation_that_does_not_run_warns(read_config):
    workload = read_config(runs={"ActivationArgs": [[{"Enum": "relu"}]]}, Activation=True)
    assert workload.groups[0].problems[0].type.epilogue.activation is None
    assert "no activation runs" in workload.warnings[0]


def test_grouped_gemm_and_pointer_arrays_are_lists(read_group):
    sizes = [{"Exact": [128, 32, 2, 64]}, {"Exact": [16, 48, 1, 8]}]
    (problem,) = read_group(sizes=sizes, GroupedGemm=True).problems
    assert problem.members == ((32, 128, 64), (32, 128, 64), (48, 16, 8))
    assert (problem.type.grouping, problem.m, problem.n, problem.k, problem.batch) == ("list", 48, 128, 64, 3)
    assert read_group(sizes=sizes[1:] * 4, GroupedGemm=True).problems[0].members == ((48, 16, 8),) * 4
    group = read_group(sizes=sizes * 2, StridedBatched=False)
    assert [problem.members for problem in group.problems] == [((32, 128, 64),) * 2, ((48, 16, 8),)]


@pytest.mark.parametrize(
    "block, name",
    [
        ({"Sparse": 1}, "Sparse"),
        ({"Fp16AltImpl": True}, "Fp16AltImpl"),
        ({"OperationType": "TensorContraction"}, "TensorContraction"),
        ({"OperationType": "ConvolutionForward"}, "ConvolutionForward"),
        ({"StochasticRounding": True}, "StochasticRounding"),
        ({"SetConstStrideA": [[2, 0]]}, "SetConstStrideA"),
        ({"ScaleBlockSizeA": 128, "DataTypeA": "I4"}, "ScaleBlockSizeA"),
        ({"DataType": "S", "ComputeDataType": "D"}, "an fp64 ComputeDataType on narrower operands"),
        ({"MXBlockA": 16}, "MXBlockA 16"),
        ({"UseE": True, "DataTypeE": "S", **ACTIVE}, "DataTypeE other than DestDataType"),
        ({"sizes": [{"Exact": {"sizes": [8, 8, 1, 8], "stridesA": [2]}}]}, "an element stride other than 1"),
        ({"group": {"BenchmarkFinalParameters": None}}, "a problem type with no sizes"),
    ],
)
def test_skipped_by_name(read_group, block, name):
    group = read_group(**block)
    assert (group.skipped, group.problems, group.forks) == (name, (), ())


@pytest.mark.parametrize(
    "entry, expected",
    [
        ([[16, 16, 16, 200], [8], [1], [4]], [(m, 8, 1, 4) for m in (16, 32, 64, 112, 176)]),
        ([[64, 256], 0, [1], 0], [(m, m, 1, m) for m in (64, 128, 192, 256)]),
        ([[1, 2], [3, 1, 4], [1], 1], [(1, 3, 1, 3), (2, 3, 1, 3), (1, 4, 1, 4), (2, 4, 1, 4)]),
        ([[5]], [(5, 5, 5, 5)]),
    ],
)
def test_ranges_come_before_exacts(read_group, entry, expected):
    assert read_group(sizes=[{"Exact": [9, 9, 1, 0]}, {"Range": entry}]).sizes == (*expected, (9, 9, 1, 0))


def test_unbatched_sizes_omit_the_batch(read_group):
    assert read_group(sizes=[{"Exact": [1, 2, 3]}], Batched=False).sizes == ((1, 2, 1, 3),)


def test_leading_dimensions_strides_and_offsets(read_group):
    sizes = [
        {"Exact": [128, 32, 1, 64, 130, 140, 150, 1]},
        {"Exact": {"sizes": [128, 32, 2, 64], "stridesB": [-1, 40, 9000]}},
    ]
    first, second = read_group(sizes=sizes, settings={"BufferOffsetA": 7}).problems
    assert (first.out, first.c, first.b, first.a) == (Storage(130), Storage(140), Storage(150, 7), Storage())
    assert second.a == Storage(40, 0, 9000)
    assert read_group(sizes=sizes, settings={"CEqualD": True}).problems[0].c == Storage(130)


@pytest.mark.parametrize(
    "entry, cause",
    [
        ({"Exact": [0, 8, 1, 8]}, "M must be at least 1, not 0"),
        ({"Exact": [8, 8, 1, -8]}, "K must be at least 0, not -8"),
        ({"Exact": [8, 2**31, 1, 8]}, "N must be at most"),
        ({"Exact": [8, 8.5, 1, 8]}, "N must be a whole number"),
        ({"Exact": [8, 8, 8]}, "Exact is [M, N, batch, K]"),
        ({"Exact": None}, "Exact is [M, N, batch, K]"),
        ({"Exatc": [8, 8, 1, 8]}, "did you mean Exact?"),
        ({"Range": [[8, 0, 16], 0, [1], 0]}, "never reaches 16"),
        ({"Range": [[128], None, [2], [64]]}, "none may be empty"),
        ({"Range": [[16, 8], 0, [1], 0]}, "so it is empty"),
        ({"Range": [[8], 128, [1], 0]}, "a size is [128]"),
    ],
)
def test_a_bad_size_loses_only_itself(read_config, entry, cause):
    workload = read_config(sizes=[entry, {"Exact": [1, 2, 3, 4]}])
    (error,) = workload.errors
    assert "config.yaml:9: " in str(error) and cause in str(error)
    assert workload.groups[0].sizes == ((1, 2, 3, 4),)


def test_alpha_and_beta(read_group):
    def scalars(overrides=(), **settings):
        group = read_group(settings=settings, overrides=overrides)
        return group.settings.alpha, group.settings.beta, group.problems[0].type.epilogue.c

    assert scalars() == (2, 2, True)
    assert scalars(DataInitTypeAlpha=17, DataInitTypeBeta=False) == (-1, 0, False)
    assert scalars(DataInitValueAlpha=2.1, DataInitValueBeta=0.75, DataInitTypeBeta=0) == (2.1, 0.75, True)
    assert scalars(["DataInitTypeBeta=0"], DataInitValueBeta=0.75) == (2, 0, False)
    assert scalars(DataInitTypeAlpha=3) == scalars(DataInitTypeAlpha=3)


def test_a_value_in_place_of_a_mode_names_the_extension(read_config):
    assert "use DataInitValueAlpha" in str(read_config(settings={"DataInitTypeAlpha": 2.1}).errors[0])


def test_run_settings_and_overrides(read_group):
    given = {"NumWarmups": 3, "SyncsPerBenchmark": 2, "NumBenchmarks": 4, "RotatingBufferSize": 2, "DataInitSeed": 9}
    overrides = ["NumWarmups=5", "DataInitValueActivationArgs=[0.5, -1]"]
    settings = read_group(settings=given, overrides=overrides).settings
    assert (settings.warmups, settings.syncs, settings.rotating_bytes, settings.seed) == (5, 8, 2 << 20, 9)
    assert [settings.arguments_of(name) for name in (None, "leaky_relu", "tanh")] == [(), (0.5,), (0.5, -1)]


@pytest.mark.parametrize("word", ["NumWarmups", "NumWarmups=many", "NumWarmups=[1"])
def test_a_bad_override_is_refused(read_config, word):
    with pytest.raises(InputError, match="--global-parameters"):
        read_config(overrides=[word])


def test_unknown_keys_warn(read_config):
    workload = read_config(settings={"NumWarmup": 1}, TransposA=True)
    assert not workload.errors
    assert "did you mean NumWarmups?" in workload.warnings[0] and "did you mean TransposeA?" in workload.warnings[1]
