"""What selection picks for each GPU compiles for it: to its matrix instruction, and within its memories.

Nothing runs. This file is also the script of the subprocess that compiles.
"""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from tritongemm.core import TARGETS, DType, Epilogue, Problem, ProblemType, Scale, Solution
from tritongemm.core.arithmetic import MX
from tritongemm.selection.legality import shared_bytes

SIZES = {"decode": (8, 4096, 4096), "large": (4096,) * 3, "huge": (8192,) * 3, "odd batch": (77, 91, 83, 300)}
WGMMA, TCGEN05, MMA = r"wgmma\.mma_async\..*\.f32\.", r"tcgen05\.mma\..*kind::", r"mma\.sync\..*\.f32\."
AMPERE = {"bf16": MMA + "bf16", "fp8": MMA + "bf16", "tf32": MMA + "tf32", "fp32": MMA + "bf16"}
# The instruction that is due, as a pattern. None leaves it open: there the hardware has none, or FMA is as fast.
INSTRUCTIONS = {
    "gfx90a": {"bf16": "v_mfma.*bf16_1k", "fp8": "v_mfma.*bf16_1k", "fp32": r"v_mfma.*\df32"},
    "gfx942": {"bf16": "v_mfma.*_bf16", "fp8": "v_mfma.*_fp8_fp8", "tf32": "v_mfma.*_xf32", "fp32": "v_mfma.*_f32$"},
    "gfx950": {
        "bf16": "v_mfma.*(x32|32x16)_bf16",
        "fp8": "v_mfma.*_f8f6f4",
        "mxfp8": "v_mfma_scale.*_f8f6f4",
        "mxfp4": "v_mfma_scale.*_f8f6f4",
        "fp32": "v_mfma.*_f32$",
    },
    "gfx1100": {"bf16": "v_wmma.*_bf16", "fp32": None},
    "gfx1201": {"bf16": "v_wmma.*_bf16", "fp8": "v_wmma.*_fp8_fp8"},
    "sm_80": AMPERE,
    "sm_86": AMPERE,
    "sm_89": AMPERE | {"fp8": MMA + "e4m3"},
    "sm_90": {"bf16": WGMMA + "bf16", "fp8": WGMMA + "e4m3", "tf32": WGMMA + "(tf32|f16)", "fp32": WGMMA + "bf16"},
    "sm_100": {"bf16": TCGEN05 + "f16", "fp8": TCGEN05 + "f8f6f4", "tf32": TCGEN05 + "tf32", "fp32": TCGEN05 + "f16"},
    "sm_120": AMPERE | {"fp8": MMA + "e4m3", "fp32": None},
}
CHOSEN = [
    (gpu, dtype, size) for gpu, dtypes in INSTRUCTIONS.items() for dtype in dtypes for size in ("decode", "large")
]
THIN = {"bf16": MMA + "bf16", "fp8": MMA + "f16", "fp32": MMA + "bf16"}
PREPARED = {
    "tf32": ("hopper 128x256x64 w8 s4 group_m=16 prepare=fp16", WGMMA + "f16"),
    "fp32": ("hopper 128x128x32 w8 s4 prepare=planes", WGMMA + "bf16"),
}
MAIN_KERNELS = ("hopper_gemm", "thin_gemm", "narrow_gemm", "portable_gemm")
TENSOR_MEMORY_COLUMNS = 512


def problem_of(target, dtype, size):
    """F.linear's layout."""
    stored, options = {
        "bf16": (DType.BF16, {}),
        "fp8": (target.fp8[0], {}),
        "tf32": (DType.FP32, {"round_a": DType.TF32, "round_b": DType.TF32}),
        "fp32": (DType.FP32, {}),
        "mxfp8": (DType.E4M3, {"scale_a": MX, "scale_b": MX}),
        "mxfp4": (DType.E2M1, {"scale_a": MX, "scale_b": MX}),
        "fp4 weights": (DType.BF16, {"b": DType.E2M1, "scale_b": MX}),
        "block-scaled": (DType.E4M3, {"scale_a": Scale(1, 128), "scale_b": Scale(128, 128)}),
        "fp64 to fp8": (
            DType.FP64,
            {"out": DType.E4M3, "epilogue": Epilogue(True, bias_dtype=DType.FP64, bias_grad="out")},
        ),
        "gelu": (DType.BF16, {"epilogue": Epilogue(bias="n", activation="gelu")}),
        "complex64": (DType.COMPLEX64, {"epilogue": Epilogue(c=True)}),
    }[dtype]
    kind = ProblemType(stored, stored, stored if stored.bits > 8 else DType.BF16, b_along_k=True)
    return Problem(replace(kind, **options), *SIZES[size])


def compile_case(name, dtype, size, forced=None):
    """The facts of each kernel that the case launches."""
    from tritongemm.runtime.blank import blank_arguments, call_of
    from tritongemm.runtime.planning import make_recipe
    from tritongemm.runtime.tables import selector_for

    target, kernels = TARGETS[name], {}
    call = call_of(blank_arguments(problem_of(target, dtype, size)))
    solution = Solution.parse(forced) if forced else selector_for(target).choose(call.problem).solution
    for launch in make_recipe(call, solution, target).launches:
        compiled = launch.compile(target)
        code, metadata = compiled.asm["amdgcn" if target.is_amd else "ptx"], compiled.metadata
        kernels[compiled.name] = {
            "instructions": sorted(set(re.findall(r"\b(?:v_mfma|v_wmma|wgmma\.mma|tcgen05\.mma|mma\.)[\w.:]+", code))),
            "waits before its last mma": bool(re.search(r"\bbar(?:rier)?\.", code.rpartition("mma.sync")[0])),
            "shared": metadata.shared,
            "spills": sum(map(int, re.findall(r"\.vgpr_spill_count: +(\d+)", code))),
            "tensor_memory": getattr(metadata, "tmem_size", None) or 0,
            "global_scratch": getattr(metadata, "global_scratch_size", 0),
        }
    return kernels


@pytest.fixture(scope="module")
def compiled(compiling_env):
    """One process serves every case, since it takes longer to start than a kernel takes to compile."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], env=compiling_env, text=True, **pipes) as compiler:

        def ask(*case):
            print(json.dumps(case), file=compiler.stdin, flush=True)
            answer = json.loads(compiler.stdout.readline())
            assert "error" not in answer, answer["error"]
            return answer

        yield ask


def check(kernels, target, instruction):
    for facts in kernels.values():
        assert facts["shared"] <= TARGETS[target].shared_bytes
        assert facts["tensor_memory"] <= TENSOR_MEMORY_COLUMNS
        assert facts["global_scratch"] == 0, "a launch gives Triton no allocator"
    found = next(kernels[name] for name in MAIN_KERNELS if name in kernels)["instructions"]
    if instruction:
        assert found and all(re.match(instruction, name) for name in found), found


def test_every_target_is_covered():
    assert INSTRUCTIONS.keys() == TARGETS.keys()


@pytest.mark.parametrize(("target", "dtype", "size"), CHOSEN)
def test_the_chosen_solution_compiles_to_the_matrix_instruction(compiled, target, dtype, size):
    kernels = compiled(target, dtype, size)
    check(kernels, target, THIN[dtype] if "thin_gemm" in kernels else INSTRUCTIONS[target][dtype])
    if target == "sm_90" and size == "large":
        assert "hopper_gemm" in kernels


@pytest.mark.parametrize(
    ("dtype", "size", "solution", "instruction"),
    [
        ("fp32", "decode", "thin 8x16x256 w8 s1 swap prepare=planes", MMA + "bf16"),
        ("fp4 weights", "decode", "thin 8x16x1024 w4 s1 swap", MMA + "bf16"),
        ("fp4 weights", "decode", "narrow 8x32x512 w4 s2 split_k=2 swap", MMA + "bf16"),
        ("fp4 weights", "decode", "hopper 32x128x256 w8 s4 swap", WGMMA + "bf16"),
        ("block-scaled", "large", "hopper 128x256x128 w8 s4", WGMMA + "e4m3"),
        ("complex64", "large", "hopper 128x128x32 w8 s3 prepare=planes", WGMMA + "bf16"),
        ("fp64 to fp8", "decode", "portable 32x32x32 w4 s2", None),
        ("bf16", "odd batch", "portable 64x96x64 w4 s1", WGMMA + "bf16"),
    ],
)
def test_the_paths_that_only_a_gpu_runs_compile(compiled, dtype, size, solution, instruction):
    check(compiled("sm_90", dtype, size, solution), "sm_90", instruction)


@pytest.mark.parametrize("stages", [1, 2])
def test_a_thin_warp_that_skips_a_step_misses_no_barrier(compiled, stages):
    facts = compiled("sm_90", "fp4 weights", "decode", f"thin 16x32x512 w4 s{stages} swap")["thin_gemm"]
    assert facts["instructions"] and not facts["waits before its last mma"]


@pytest.mark.parametrize("text", ["8x16x1024 w8 s4", "24x64x256 w4 s2"])
def test_the_narrow_kernel_takes_no_more_shared_memory_than_its_launch_counts_on(compiled, text):
    target, solution = TARGETS["sm_90"], Solution.parse(f"narrow {text} swap")
    counted = shared_bytes(problem_of(target, "fp4 weights", "decode").type, solution, target)
    assert 0 <= counted - compiled("sm_90", "fp4 weights", "decode", str(solution))["narrow_gemm"]["shared"] < 1024


def test_gelu_does_not_spill_on_gfx942(compiled):
    assert compiled("gfx942", "gelu", "huge")["portable_gemm"]["spills"] == 0


@pytest.mark.parametrize(
    ("fits", "too_tight"),
    [
        ("64x128x64 w4 s2 waves_per_eu=5", "64x128x64 w4 s2 waves_per_eu=6"),
        ("256x128x32 w16 s2", "256x256x32 w16 s2"),
    ],
)
def test_a_wgmma_that_ptxas_has_no_registers_for_is_rejected(compiled, fits, too_tight):
    check(compiled("sm_90", "bf16", "large", f"portable {fits}"), "sm_90", WGMMA)
    with pytest.raises(AssertionError, match="one wgmma needs more"):
        compiled("sm_90", "bf16", "large", f"portable {too_tight}")


@pytest.mark.parametrize("dtype", PREPARED)
def test_hoppers_preparations_compile_to_16_bit_instructions(compiled, dtype):
    solution, instruction = PREPARED[dtype]
    kernels = compiled("sm_90", dtype, "large", solution)
    assert list(kernels) == ["prepare", "settle", "hopper_gemm", "marked_gemm"]
    check(kernels, "sm_90", instruction)


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr  # Triton prints the code that ptxas refuses
    for line in sys.stdin:
        try:
            reply = compile_case(*json.loads(line))
        except Exception as error:
            reply = {"error": repr(error)}
        print(json.dumps(reply), file=answers, flush=True)
