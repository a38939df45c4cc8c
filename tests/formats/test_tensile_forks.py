"""Fork parameters onto solutions."""

import itertools
from pathlib import Path

import pytest

from tritongemm import formats
from tritongemm.core import TARGETS, DType, ProblemType, Solution
from tritongemm.formats.tensile.nearest import nearest
from tritongemm.selection.legality import rejection

CONFIGS = Path(__file__).parents[2] / "tuning_configs"
MI = [16, 16, 16, 1, 1, 4, 2, 2, 2]  # 128x64


@pytest.mark.parametrize(
    "parameters, expected, difference",
    [
        ({"MatrixInstruction": [16, 16, 16, 1, 1, 4, 2, 4, 1]}, "32x256x32 w4 s2 mfma=16 waves_m=1", ""),
        ({"MatrixInstruction": [32, 32, 8, 1, 1, 7, 1, 1, 4]}, "128x224x32 w4 s2 mfma=32 waves_m=4", ""),
        ({"ThreadTile": [8, 6], "WorkGroup": [16, 8, 1]}, "48x128x32 w2 s2", ""),
        ({"ThreadTile": [3, 5], "WorkGroup": [8, 8, 1]}, "48x32x32 w1 s2", "tile 24x40 becomes 32x48"),
        ({"WorkGroup": [8, 8, 4]}, "32x32x32 w4 s2", "K is not split inside the workgroup"),
        (
            {"MatrixInstruction": [32, 32, 4, 2], "ThreadTile": [2, 32], "WorkGroup": [64, 4, 1]},
            "128x128x32 w4 s2 mfma=32 waves_m=4",
            "instruction 32x32x4x2 becomes 32x32x8",
        ),
        (
            {"MatrixInstruction": MI[:4], "MIWaveTile": [4, 2], "MIWaveGroup": [2, 2]},
            "64x128x32 w4 s2 mfma=16 waves_m=2",
            "",
        ),
        ({"MatrixInstruction": MI, "LocalReadVectorWidth": 8}, "64x128x32 w4 s2 mfma=16 waves_m=2 kpack=2", ""),
        ({"DepthU": 8}, "64x64x16 w4 s2", "DepthU 8 becomes 16"),
        ({"DepthU": 96}, "64x64x64 w4 s2", "DepthU 96 becomes 64"),
        ({"DepthU": 256, "PrefetchGlobalRead": 2}, "64x64x256 w4 s2", "stages 3 becomes 2"),
        ({"PrefetchGlobalRead": False}, "64x64x32 w4 s1", ""),
        ({"PrefetchGlobalRead": 2, "1LDSBuffer": 1}, "64x64x32 w4 s2", ""),
        ({"GlobalSplitU": 5, "WorkGroupMapping": 18}, "64x64x32 w4 s2 split_k=5 group_m=18", ""),
        ({"GlobalSplitU": 999}, "64x64x32 w4 s2 split_k=256", "GlobalSplitU 999 becomes 256"),
        ({"StreamK": 3}, "64x64x32 w4 s2 split_k=4 stream_k", "StreamK splits the tiles of the last wave 4 ways"),
        ({"MaxOccupancy": 2}, "64x64x32 w4 s2 waves_per_eu=2", ""),
    ],
)
def test_mapping_on_gfx942(read_group, parameters, expected, difference):
    (fork,) = read_group({name: [value] for name, value in parameters.items()}).forks
    assert (str(fork.solution), fork.difference) == (f"portable {expected}", difference)


def test_nvidia_keeps_the_tile_and_adds_warps(read_group):
    (fork,) = read_group({"MatrixInstruction": [[16, 16, 16, 1, 1, 8, 8, 2, 2]]}, target="sm_90").forks
    assert str(fork.solution) == "portable 256x256x32 w8 s2"
    assert "compiler chooses" in fork.difference and "waves 4 becomes 8" in fork.difference


def test_combinations_merge(read_group):
    forks = {
        "MatrixInstruction": [[16, 16, 8, 1, 1, 4, 4, 2, 2]],
        "DepthU": [16],
        "VectorWidthA": [1, 2, 4],
        "VectorWidthB": [1, 2, 4],
        "SourceSwap": [False, True],
        "LocalReadVectorWidth": [1, 2, 4],
    }
    group = read_group(forks, DataType="S", F32XdlMathOp="X")
    (fork,) = group.forks
    assert group.fork_combinations == fork.combinations == 54
    assert str(fork.solution) == "portable 128x128x16 w4 s2 mfma=16 waves_m=2"
    assert fork.difference == "kpack 2 becomes 1 (in 18 of 54 combinations)"


def test_forks_override_common_parameters_and_groups_override_both(read_group):
    forks = {"Groups": [[{"DepthU": 128, "GlobalSplitU": 2}, {"StaggerU": 0}]], "DepthU": [16, 64]}
    group = read_group(forks, group={"BenchmarkCommonParameters": [{"DepthU": [32]}, {"StaggerU": [0, 4]}]})
    found = {(fork.solution.block_k, fork.solution.split_k): fork.combinations for fork in group.forks}
    assert (group.fork_combinations, found) == (8, {(128, 2): 4, (16, 1): 2, (64, 1): 2})


@pytest.mark.parametrize(
    "forks, reason",
    [
        ({"MatrixInstruction": [[32, 32, 8, 1]], "ThreadTile": [[4, 4]]}, "ThreadTile"),
        ({"ThreadTile": [[8, 1]], "MacroTileShapeMax": [2]}, "aspect"),
        ({"AssertBetaValue": [1]}, "AssertBetaValue is 1, and the run uses 2"),
        ({"AssertCEqualsD": [True]}, "CEqualD"),
        ({"Fp16AltImpl": [True]}, "Fp16AltImpl"),
    ],
)
def test_infeasible_combinations_have_reasons(read_config, forks, reason):
    workload = read_config({**forks, "StaggerU": [0, 4]})
    (rejected,) = workload.groups[0].rejected
    assert reason in rejected.reason and rejected.combinations == 2
    assert not workload.groups[0].forks and "no fork is feasible" in workload.warnings[0]


@pytest.mark.parametrize(
    "name, values, served",
    [
        ("AssertFree0ElementMultiple", [8], [True, False]),
        ("AssertFree0ElementMultiple", [8, 1], [True, True]),
        ("AssertFree1ElementMultiple", [8], [False, True]),
        ("AssertSummationElementMultiple", [64], [True, False]),
        ("AssertSizeGreaterThan", [{3: 32}], [True, False]),
        ("AssertSizeLessThan", [{0: 128, 1: -1}], [False, True]),
        ("AssertStrideAEqual", [{0: 1, 1: 128}], [True, False]),
        ("LdcEqualsLdd", [True], [True, False]),
    ],
)
def test_asserts_limit_eligibility(read_group, name, values, served):
    group = read_group({name: values}, [{"Exact": [128, 33, 1, 64]}, {"Exact": [127, 32, 1, 32, 0, 200, 0, 0]}])
    reasons = [group.forks[0].ineligible(problem) for problem in group.problems]
    assert [reason is None for reason in reasons] == served
    assert all(name in reason for reason in reasons if reason)


@pytest.mark.parametrize(
    "forks, cause",
    [
        ({"DeptU": [16]}, "unknown fork parameter 'DeptU' (did you mean DepthU?)"),
        ({"Groups": [[{"DeptU": 16}]]}, "did you mean DepthU?"),
        ({"DepthU": [0]}, "DepthU cannot be 0"),
        ({"MatrixInstruction": MI}, "a list of 4 or 9 numbers"),
        ({"WorkGroup": [[16, 0, 1]]}, "at least 1"),
    ],
)
def test_a_bad_fork_parameter_is_an_error(read_config, forks, cause):
    workload = read_config(forks)
    assert not workload.groups and cause in str(workload.errors[0])


def test_custom_kernels_and_retired_sections(read_config):
    workload = read_config(group={"CustomKernels": ["one", "two"], "BenchmarkForkParameters": [{"DepthU": [16, 64]}]})
    (group,) = workload.groups
    assert (group.custom_kernels, len(group.forks)) == (2, 2)
    assert "built-in" in workload.notices[0] and "retired BenchmarkForkParameters" in workload.warnings[0]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_nearest_solution_is_legal_and_a_legal_one_is_kept(target):
    mfma = max(target.mfma_sides, default=0)
    dtypes = (DType.FP16, DType.FP64, DType.E2M1)
    for dtype, side, depth, warps in itertools.product(dtypes, (2, 96, 128, 240, 4096), (1, 64, 5000), (1, 3, 4, 64)):
        kind = ProblemType(dtype, dtype, DType.FP32)
        asked = Solution("portable", side, side, depth, warps, 3, mfma=mfma, waves_m=min(mfma, 2))
        found = nearest(kind, asked, target)
        assert rejection(kind, found, target) is None
        assert found == asked or rejection(kind, asked, target)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "sm_90"])
def test_the_shipped_configs_map_cleanly(target):
    workload = formats.read([CONFIGS], TARGETS[target])
    assert not (workload.errors or workload.warnings)
    assert all(group.problems and group.forks and not group.rejected for group in workload.groups)


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "sm_90"])
def test_the_whole_f8f6f4_product_maps(read_text, target):
    templates = (CONFIGS / "f8f6f4.yaml").read_text().partition("BenchmarkProblems:")[0]
    types = ("F8", "B8", "F6", "B6", "F4")
    entries = [
        f"- [{{<<: *{scales}, MacDataTypeA: {a}, MacDataTypeB: {b}, TransposeA: {ta}, TransposeB: {tb}}}, *{tile}]\n"
        for scales, a, b, ta, tb, tile in itertools.product(
            ("plain", "mx"), types, types, (0, 1), (0, 1), ("wave16", "wave32")
        )
    ]
    groups = read_text(f"{templates}BenchmarkProblems:\n{''.join(entries)}", target=target).groups
    assert len({group.problems for group in groups}) == 400
    for group in groups:
        solution, side = group.forks[0].solution, group.sizes[0][0] // 2
        assert rejection(group.problems[0].type, solution, TARGETS[target]) is None
        assert (solution.block_m, solution.block_n, solution.mfma) == (
            side,
            side,
            0 if target == "sm_90" else side // 4,
        )
        assert (group.settings.alpha, group.settings.beta) == (2.1, 0.75)


def test_stream_k_under_its_newer_name(read_group):
    group = read_group({"TileProcessingStrategy": ["None", "DataParallel", "StreamK"], "KRingShift": [False, True]})
    assert [(fork.solution.stream_k, fork.combinations) for fork in group.forks] == [(False, 4), (True, 2)]
