"""Every operand type and every part of the epilogue, judged by the tuner's own validator."""

import itertools

import pytest

from tests.kernels.paths import SOLUTIONS, kind_of, marks_for, solutions_for
from tritongemm.core import ACTIVATIONS, DType, Epilogue, Problem, Scale
from tritongemm.core.arithmetic import MX
from tritongemm.formats import Settings
from tritongemm.tune.data import Data
from tritongemm.tune.validate import Validator, forced

EVERYTHING = Epilogue(True, "n", DType.FP32, True, "m", "gelu", True, True, aux=True, amax=True, bias_grad="out")
KINDS = [
    kind_of("fp16", layout="TT", epilogue=EVERYTHING, scale_a=Scale(1), scale_b=Scale()),
    kind_of("tf32", layout="NT", epilogue=EVERYTHING),
    kind_of("bf16", epilogue=Epilogue(bias="m", activation="dgelu_tanh", aux=True, gradient=True, bias_grad="a")),
    kind_of("fp8", "bf8", layout="NT", scale_a=Scale(1), scale_b=Scale(1)),
    kind_of("fp8", layout="TN", scale_a=Scale(1, 128), scale_b=Scale(128, 128)),
    kind_of("fp8_fnuz", "bf8", "fp8_fnuz", epilogue=Epilogue(c=True)),
    kind_of("bf16", "fp4", layout="TN", scale_b=MX),
    kind_of("bf16", "fp8", layout="TN", scale_b=MX, epilogue=EVERYTHING),
    kind_of("bf16", "int8", layout="TN", scale_b=Scale(1)),
    kind_of("fp16", "fp8", layout="TN", scale_b=Scale(128, 128)),
    kind_of("fp16", round_a=DType.E4M3, scale_a=Scale()),
    kind_of("fp16", "bf16"),
    kind_of("int8", layout="NT", epilogue=Epilogue(c=True)),
    kind_of("int8", out="int8", layout="TN", epilogue=Epilogue(activation="relu")),
    kind_of("fp64", epilogue=Epilogue(c=True, activation="tanh")),
    kind_of("complex64", layout="TT", conjugate_b=True, epilogue=Epilogue(c=True, bias="n")),
    kind_of("complex128", conjugate_a=True),
    kind_of("bf16", layout="TN", grouping="rows", epilogue=Epilogue(bias="n", bias_batched=True, activation="silu")),
    kind_of("fp8", layout="TN", grouping="rows", scale_a=Scale(128, 128), scale_b=Scale(128, 128)),
    kind_of("fp8", layout="TN", scale_a=Scale(1, 16), scale_b=Scale(1, 16)),
    kind_of("fp16", grouping="list", epilogue=Epilogue(c=True, bias="n")),
]
F8F6F4 = ("fp8", "bf8", "fp6", "bf6", "fp4")
SETTINGS = Settings(alpha=2.1, beta=0.75)


def fault(problem, solution, device):
    return Validator(Data(problem, device, SETTINGS)).check(forced(solution)).fault


@pytest.mark.parametrize(
    ("kind", "solution"),
    [pytest.param(kind, s, marks=marks_for(s), id=f"{kind.key} {s}") for kind in KINDS for s in solutions_for(kind)],
)
def test_types_and_epilogues(device, kind, solution):
    members = ((68, 132, 288), (3, 16, 17), (0, 40, 8)) if kind.grouping == "list" else ()
    m = 324 if kind.grouping == "rows" else 68  # so that groups start inside a block of scales
    assert not fault(Problem(kind, m, 132, 288, 3 if kind.grouping else 2, members=members), solution, device)


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("text", ["128x256x128 w8 s4", "128x128x64 w8 s4 split_k=3", "32x64x128 w4 s4 swap"])
def test_block_scales_over_several_runs_of_steps(device, text):
    kind = kind_of("fp8", layout="TN", scale_a=Scale(1, 128), scale_b=Scale(128, 128))
    assert not fault(Problem(kind, 200, 520, 2448), SOLUTIONS[0].parse(f"hopper {text}"), device)


@pytest.mark.parametrize(("place", "pair"), list(enumerate(itertools.product(F8F6F4, repeat=2))), ids=str)
def test_all_25_pairs_of_f8f6f4(device, place, pair):
    for layout, scale in ((("TN", "NT", "NN", "TT")[place % 4], MX), (("NT", "TT", "TN", "NN")[place % 4], None)):
        kind = kind_of(*pair, "fp32", layout, scale_a=scale, scale_b=scale)
        assert not fault(Problem(kind, 36, 44, 96), SOLUTIONS[0], device)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(device, activation):
    assert not fault(
        Problem(kind_of("fp32", epilogue=Epilogue(activation=activation)), 32, 32, 16), SOLUTIONS[0], device
    )


@pytest.mark.parametrize("text", ["96x48x32 w4 s2 group_m=2", "32x32x32 w4 s2 split_k=2 stream_k"])
def test_odd_tiles_and_a_split_last_wave(device, text):
    size = (200, 100, 64) if "96" in text else (576, 560, 64)
    assert not fault(Problem(kind_of("fp16"), *size), SOLUTIONS[0].parse(f"portable {text}"), device)
