import copy
import pickle
import subprocess
import sys
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

from tritongemm import linear, restore_linears, swap_linears, warm_up
from tritongemm.core import DType, Epilogue, ProblemType, Scale
from tritongemm.core.keys import type_from_key
from tritongemm.models.layers import Swapped
from tritongemm.runtime import binding, execution, layer
from tritongemm.runtime.tables import plans

CLOSE = {"rtol": 1e-5, "atol": 3e-5}


class Conv1D(nn.Module):
    """Stands in for Hugging Face's layer, which is known by its name."""

    __module__ = "transformers.pytorch_utils"

    def __init__(self, outputs, inputs):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(inputs, outputs) / 4), nn.Parameter(torch.randn(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


@pytest.fixture
def model(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 12), nn.Tanh(), Conv1D(8, 12), nn.Linear(8, 12, bias=False))
    model[3].weight = model[0].weight
    return model.to(device)


def step(model, x):
    out = model(x)
    return out, torch.autograd.grad(out.float().square().mean(), [x, *model.parameters()])


@pytest.mark.parametrize("shape", [(8,), (5, 8), (2, 3, 8), (0, 8)])
@pytest.mark.parametrize("backend", ["auto", "triton"])
def test_outputs_and_gradients_agree(model, device, shape, backend):
    x = torch.randn(shape, device=device, requires_grad=True)
    assert_close(step(swap_linears(copy.deepcopy(model), backend=backend), x), step(model, x), **CLOSE)


def test_cached_plans_serve_new_tensors(model, device, monkeypatch):
    """The CPU keeps no plans of its own accord, so here it is made to."""
    monkeypatch.setattr(execution, "remember", lambda key, plan, _: plans.setdefault(key, plan))
    swapped = swap_linears(copy.deepcopy(model), backend="triton")
    inputs = [torch.randn(3, 2, 8, device=device).transpose(0, 1), torch.randn(2, 3, 8, device=device)]
    for x in inputs:
        step(swapped, x.requires_grad_())
    monkeypatch.setattr(layer, "_find", None)
    swapped = copy.deepcopy(swapped)
    for x in inputs:
        x = torch.randn_like(x).requires_grad_()
        assert_close(step(swapped, x), step(model, x), **CLOSE)


def test_the_swap_keeps_the_model_and_can_be_undone(model, device):
    state, parameters, seen = copy.deepcopy(model.state_dict()), list(model.parameters()), []
    model[0].register_forward_hook(lambda *_: seen.append(1))
    assert swap_linears(swap_linears(model)) is model and isinstance(model[0], nn.Linear)
    assert [isinstance(module, Swapped) for module in model] == [True, False, True, True]
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [id(x) for x in model.parameters()] == [id(x) for x in parameters]
    model(torch.ones(8, device=device))
    assert seen and [type(module) for module in restore_linears(model)] == [nn.Linear, nn.Tanh, Conv1D, nn.Linear]


def test_subclasses_are_left_alone_and_pruning_holds():
    attention, pruned, x = nn.MultiheadAttention(8, 2), nn.Linear(8, 4), torch.randn(3, 8)
    assert not isinstance(swap_linears(attention).out_proj, Swapped)
    expected = prune.l1_unstructured(pruned, "weight", 0.5)(x)
    assert_close(swap_linears(pruned)(x), expected)


def test_a_swapped_model_pickles(model, device, monkeypatch):
    for name in ("transformers", Conv1D.__module__):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    sys.modules[Conv1D.__module__].Conv1D, x = Conv1D, torch.randn(3, 8, device=device)
    again = pickle.loads(pickle.dumps(swap_linears(model)))
    assert isinstance(again[2], Swapped) and torch.equal(again(x), model(x))


def test_autocast_and_compile(model, device):
    x, swapped = torch.randn(2, 3, 8, device=device, requires_grad=True), swap_linears(copy.deepcopy(model))
    assert_close(step(torch.compile(swapped, fullgraph=True, backend="aot_eager"), x), step(model, x), **CLOSE)
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = step(swapped[0], x), step(model[0], x)
    assert_close(ours, theirs, rtol=2**-6, atol=2**-8)


@pytest.mark.parametrize("weight", [(4, 3), (3,)])
def test_linear_is_torchs_with_an_activation(weight):
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 5, 3), weight)]
    assert_close(linear(*inputs, activation="silu"), F.silu(F.linear(*inputs)))
    assert torch.autograd.gradgradcheck(lambda *x: linear(*x, activation="silu"), inputs, fast_mode=True)
    assert torch.autograd.gradcheck(linear, inputs)


def test_a_tables_key_gives_its_type_back():
    epilogue = Epilogue(c=True, bias="m", bias_dtype=DType.FP32, activation="gelu", scale_out=True, bias_grad="a")
    for kind in (
        ProblemType(DType.FP32, DType.FP32, DType.FP32, False, True, DType.TF32, DType.TF32, epilogue=epilogue),
        ProblemType(DType.E4M3, DType.E2M1, DType.BF16, scale_a=Scale(), scale_b=Scale(1, 32, DType.E8M0)),
        ProblemType(DType.COMPLEX64, DType.COMPLEX64, DType.COMPLEX64, conjugate_b=True, grouping="list"),
    ):
        assert type_from_key(kind.key) == kind


def test_warm_up_names_bad_calls(model):
    with pytest.raises(ValueError, match="call swap_linears"):
        warm_up(model)
    with pytest.raises(ValueError, match="max_tokens"):
        warm_up(swap_linears(model), 0)


def test_warm_up_fills_tritons_cache_for_a_target(compiling_env, tmp_path):
    code = """
import sys, torch, triton, tritongemm
from pathlib import Path
from tritongemm.selection.table import Row, Stamp, Table

def binaries():
    return len(list(Path(sys.argv[1]).rglob("*.hsaco")))

model = tritongemm.swap_linears(torch.nn.Linear(64, 64, dtype=torch.bfloat16))
assert 0 < tritongemm.warm_up(model, 20, target="gfx942") == (first := binaries())

half = torch.empty(64, 64, dtype=torch.float16, device="meta")
found, table = tritongemm.explain(half, half, target="gfx942"), Table(Stamp("gfx942", 304, triton.__version__))
table.add(found.problem.type.key, (64, 64, 64, 1), Row(found.solution, 1.0, "estimated"))
table.write(Path(sys.argv[1], "table.json"))
assert 0 < tritongemm.warm_up(sys.argv[1], target="gfx942") == binaries() - first
"""
    environment = compiling_env | {"TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=environment, check=True)


@pytest.mark.gpu
def test_nothing_compiles_after_warm_up():
    model = swap_linears(nn.Linear(256, 512, device="cuda", dtype=torch.bfloat16))
    assert warm_up(model, 70, backward=True)
    loaded = binding.loaded_kernels()
    for tokens in range(1, 71):
        step(model, torch.randn(1, tokens, 256, device="cuda", dtype=torch.bfloat16, requires_grad=True))
    assert binding.loaded_kernels() == loaded


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_a_bad_weight_is_named(device, requires_grad, activation):
    x = torch.ones(2, 4, device=device, requires_grad=requires_grad)
    with pytest.raises(ValueError, match=r"weight has the shape \(2, 3, 4\)"):
        linear(x, x.new_ones(2, 3, 4), activation=activation)
    with pytest.raises(TypeError, match="weight must be a Tensor, not list"):
        linear(x, [1.0], activation=activation)
