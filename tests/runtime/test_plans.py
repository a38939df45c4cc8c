"""What a plan may assume: of the GPU, of torch's settings, and of the other members of a list."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier
from unittest.mock import MagicMock, Mock

import numpy as np
import pytest
import torch

from tritongemm import Extras, Packed, explain, gemm, grouped_gemm, linear, quantize
from tritongemm.core import TARGETS, DType, Problem, ProblemType, Scale, Solution
from tritongemm.runtime import binding, execution
from tritongemm.runtime.blank import blank_arguments, call_of
from tritongemm.runtime.planning import make_recipe
from tritongemm.runtime.tables import plans, selector_for
from tritongemm.selection.lookup import Selector

FP8 = ProblemType(DType.E4M3, DType.E4M3, DType.BF16, b_along_k=True)
BACKENDS = pytest.mark.parametrize("backend", ["auto", "triton"])


@pytest.fixture
def small(device):
    return lambda *shape: torch.randint(-3, 4, shape, device=device).float()


@pytest.mark.parametrize(("target", "promote", "imprecise"), [("sm_89", True, None), ("sm_90", False, 128)])
def test_deep_fp8_steps_are_promoted_where_only_wgmma_could_do_it_alone(target, promote, imprecise):
    call, solution = call_of(blank_arguments(Problem(FP8, 8, 4096, 4096))), "portable 16x64x256 w4 s4 swap"
    config = make_recipe(call, Solution.parse(solution), TARGETS[target]).launches[0].arguments[-1]
    assert (config.promote, config.imprecise) == (promote, imprecise)


@pytest.mark.parametrize("block", [32, 64, 128])
def test_gfx950_serves_scale_blocks_under_its_instructions_depth(block):
    problem = Problem(replace(FP8, scale_a=Scale(1, block), scale_b=Scale(1, block)), 4096, 4096, 4096)
    assert selector_for(TARGETS["gfx950"]).choose(problem).solution.block_k == block


@pytest.mark.parametrize("error", [AttributeError, KeyError, RuntimeError])
def test_a_launcher_that_has_changed_gives_way_to_the_public_launch(monkeypatch, error):
    launch, compiled = Mock(programs=5, arguments=(7,)), MagicMock()
    launch.compile.return_value = compiled
    monkeypatch.setattr(binding, "_loaded", {})
    monkeypatch.setattr(binding, "flat_launcher", Mock(side_effect=error))
    binding.bind(launch, TARGETS["sm_90"], 0)(3, ())
    compiled[5, 1, 1].assert_called_once_with(7, stream=3)


def test_threads_that_load_one_kernel_at_once_all_launch_the_one_that_is_kept(monkeypatch):
    def compile_beside_another(_):
        both.wait(10)
        return MagicMock()

    both, launch = Barrier(2), Mock(compile=compile_beside_another)
    monkeypatch.setattr(binding, "_loaded", {})
    monkeypatch.setattr(binding, "_load", lambda *_: time.sleep(0.05 * both.wait(10)))
    monkeypatch.setattr(binding, "_public", lambda _, compiled: compiled)
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(binding.bind, [launch] * 2, [TARGETS["sm_90"]] * 2, [0] * 2)
    assert first is second is binding._loaded[launch.identity, 0][0]


@pytest.mark.parametrize(("a", "b"), [((4,), (4, 3)), ((2, 4, 8), (8, 6)), ((4, 8), (8, 6))])
def test_a_call_that_torch_would_win_writes_only_its_own_view(small, monkeypatch, a, b):
    choose = Selector.choose
    monkeypatch.setattr(Selector, "choose", lambda *given: choose(*given)._replace(use_vendor=True))
    monkeypatch.setattr(execution, "uses_kernels", lambda *_: True)
    a, b = small(*a), small(*b)
    buffer = a.new_zeros(*(a @ b).shape, 2)
    gemm(a, b, out=buffer[..., 0])
    assert torch.equal(buffer[..., 0], a @ b) and not buffer[..., 1].any()


@BACKENDS
@pytest.mark.parametrize("shape", [(2,), (2, 32), (2, 1, 32)])
def test_a_scale_with_the_groups_in_front_is_each_groups_own(small, device, backend, shape):
    a, b, scale = (
        small(8, 32),
        small(2, 32, 32),
        small(*shape) + 4 * torch.arange(2, device=device).view(-1, *[1] * (len(shape) - 1)),
    )
    out = grouped_gemm(a, b, offsets=torch.tensor([3, 8], device=device).int(), scale_b=scale, backend=backend)
    assert torch.equal(out, torch.cat([a[:3] @ b[0] * scale[0], a[3:] @ b[1] * scale[1]]))


@BACKENDS
def test_block_scales_over_no_k(small, backend):
    out = gemm(small(4, 0), small(0, 8), scale_a=small(4, 0), scale_b=small(0, 8), backend=backend)
    assert out.shape == (4, 8) and not out.any()


def test_explain_follows_two_rounds_of_copies(small):
    b, scale = quantize(small(3, 64, 16), "fp4", "mx", axis=-2)
    assert explain(small(2, 1, 4, 64).bfloat16(), b, scale_b=scale, target="sm_90").problem.batch == 6


def test_the_way_out_of_a_failed_kernel_is_the_portable_one():
    linear = ProblemType(DType.BF16, DType.BF16, DType.BF16, b_along_k=True)
    assert selector_for(TARGETS["sm_90"]).without_scratch(Problem(linear, 4, 4096, 4096)).kernel == "portable"


def test_two_weights_in_one_byte_do_not_lie_along_k():
    x = torch.empty(4, 4096, dtype=torch.bfloat16, device="meta")
    weights = Packed(torch.empty(1, 4096, dtype=torch.uint8, device="meta"), "fp4", -2)
    assert "thin_gemm" not in explain(x, weights.mT, target="sm_90").kernels


def test_a_grid_past_hips_limit_is_refused():
    a = torch.empty(2**26, 2, 2, dtype=torch.bfloat16, device="meta")
    assert explain(a, a, target="sm_80").kernels == ("portable_gemm",)
    with pytest.raises(ValueError, match="more tiles than one launch can have"):
        explain(a, a, target="gfx942")


@pytest.mark.parametrize(("dtype", "precision"), [(torch.float32, "fp32"), (torch.complex64, None)])
@pytest.mark.parametrize("path", ["out", "linear"])
def test_a_plan_that_calls_torch_is_dropped_once_torch_uses_tf32(small, monkeypatch, request, path, dtype, precision):
    choose, calls = Selector.choose, []
    monkeypatch.setattr(Selector, "choose", lambda *given: choose(*given)._replace(use_vendor=True))
    monkeypatch.setattr(execution, "uses_kernels", lambda *_: True)
    monkeypatch.setattr(execution, "remember", lambda key, plan, _: plans.setdefault(key, plan))
    matmul, a = torch.matmul, small(16, 16).to(dtype)
    monkeypatch.setattr(torch, "matmul", lambda *given, out: calls.append(given) or matmul(*given, out=out))
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    for setting in ("highest", "high"):
        torch.set_float32_matmul_precision(setting)
        if path == "out":
            gemm(a, a, out=torch.empty_like(a), precision=precision)
        else:
            linear(a, a, precision=precision)
        assert len(calls) == 1


@BACKENDS
def test_a_vector_of_row_scales_is_not_read_as_blocks_of_k(small, backend):
    a, b, scales = small(4, 64), small(64, 8), small(4)
    with pytest.raises(ValueError, match=r"scale_a has the shape \(4,\).*\(M, 1\)"):
        gemm(a, b, scale_a=scales, backend=backend)
    assert torch.equal(gemm(a[0], b, scale_a=scales, backend=backend), a[0] * scales.repeat_interleave(16) @ b)


@BACKENDS
def test_members_that_depend_on_each_other_run_in_order(small, backend):
    a, b, middle = small(1024, 16), small(16, 16), small(1024, 16)
    _, last = grouped_gemm([a, middle[-16:]], [b, b], out=[middle, small(16, 16)], backend=backend)
    assert torch.equal(last, (a @ b @ b)[-16:])


def test_only_dependent_members_lose_their_shared_launch(small, monkeypatch):
    alone, a, b, wide = [], small(16, 16), small(16, 16), small(16, 32)
    monkeypatch.setattr("tritongemm.runtime.lists.run", lambda member, _: alone.append(member))
    outputs = [small(16, 16), small(16, 16)]
    grouped_gemm([a, a], [b, b], outputs, out=outputs, backend="triton")
    grouped_gemm([a, a], [b, b], out=wide.chunk(2, 1), backend="triton")
    assert not alone
    grouped_gemm([a, outputs[0]], [b, b], out=outputs, backend="triton")
    assert len(alone) == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: {"a": [x.cpu().numpy()]}, "a must be a Tensor"),
        (lambda x: {"a": [x.to_sparse()]}, "sparse"),
        (lambda x: {"out": [3]}, "out must be a Tensor"),
        (lambda x: {"alpha": "2"}, "alpha must be"),
        (lambda x: {"alpha": np.complex64(2j)}, "give a float or a complex"),
        (lambda x: {"extras": None}, "extras must be"),
        (lambda x: {"extras": Extras(activation_args=0.2)}, "activation_args must be"),
    ],
)
def test_a_bad_member_is_named(small, change, words):
    x = small(4, 4)
    with pytest.raises(TypeError, match=words):
        grouped_gemm(**{"a": [x], "b": [x], **change(x)})


def test_explain_names_a_bad_target_or_argument(small):
    with pytest.raises(TypeError, match="explain has no argument 'activaton'"):
        explain(small(4, 4), small(4, 4), activaton="relu")
    with pytest.raises(ValueError, match="unknown target '90'"):
        explain(small(4, 4), small(4, 4), target=90)


@pytest.mark.parametrize("text", ["128x224x64 w8 s3", "48x64x128 w4 s4 swap", "192x128x64 w8 s3 pingpong"])
@pytest.mark.parametrize("along_k", [False, True])
def test_the_boxes_at_an_edge_hold_the_rows_that_the_loader_waits_for(text, along_k):
    """Any other count would hang the GPU."""
    kind, solution = ProblemType(DType.BF16, DType.BF16, DType.BF16, along_k, along_k), Solution.parse(f"hopper {text}")
    for size in (1, *range(2, 450, 7)):
        recipe = make_recipe(call_of(blank_arguments(Problem(kind, size, size, 64))), solution, TARGETS["sm_90"])
        for source, side in zip(recipe.launches[-1].arguments, solution.tile, strict=False):
            if source.edges is None:
                continue
            awaited, loaded = -(-((size - 1) % side + 1) // 8) * 8, 0
            for first, height, index in source.pieces:
                if first + height <= awaited:
                    loaded += height
                elif first < awaited:
                    loaded += source.edges[index].box[1 if source.along_k else 2]
            assert loaded == awaited
