"""Streams, graphs, threads, devices and short memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tritongemm
from tests.kernels.paths import forced
from tritongemm.core import Solution

pytestmark = pytest.mark.gpu
SPLITTING = pytest.mark.parametrize(
    "solution",
    [
        Solution.parse("portable 16x64x64 w4 s3 split_k=4 swap"),
        pytest.param(Solution.parse("hopper 16x64x128 w4 s4 split_k=4 swap"), marks=pytest.mark.hopper),
    ],
    ids=str,
)


def integers(*shape, dtype=torch.float16):
    return torch.randint(-1, 2, shape, device="cuda").to(dtype)


@SPLITTING
def test_two_streams_split_k_at_once(solution):
    work = [(torch.cuda.Stream(), integers(8, 1024), integers(1024, 1024), []) for _ in range(2)]
    torch.cuda.synchronize()
    for _ in range(5000):
        for stream, a, b, outputs in work:
            with torch.cuda.stream(stream):
                outputs.append(forced(solution, a, b))
    torch.cuda.synchronize()
    assert all((torch.stack(outputs) == a @ b).all() for _, a, b, outputs in work)


@SPLITTING
def test_graphs_replay_beside_each_other_and_beside_eager_calls(solution):
    b, graphs = integers(7168, 1024), []
    forced(solution, integers(8, 7168), b)
    for _ in range(2):
        a, graph = integers(8, 7168), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            graphs.append((a, graph, forced(solution, a, b), torch.cuda.Stream()))
    for _ in range(20):
        eager = integers(8, 7168)
        for a, *_ in graphs:
            a.copy_(integers(8, 7168))
        torch.cuda.synchronize()
        for _, graph, _, stream in graphs:
            with torch.cuda.stream(stream):
                graph.replay()
        out = forced(solution, eager, b)
        torch.cuda.synchronize()
        assert all(torch.equal(got, (a.float() @ b.float()).half()) for a, _, got, _ in [*graphs, (eager, 0, out, 0)])


@pytest.mark.parametrize("side", [64, 1024])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_chain_of_calls_waits_for_each_result(side, dtype):
    """Each kernel starts before the last has ended, and the allocator hands it the last but one's memory."""
    x, order = integers(side, side, dtype=dtype), torch.randperm(side, device="cuda")
    shuffle, due, graph = torch.eye(side, device="cuda", dtype=dtype)[:, order].contiguous(), x, torch.cuda.CUDAGraph()
    tritongemm.gemm(x, shuffle, backend="triton")
    with torch.cuda.graph(graph):
        out = x
        for _ in range(50):
            out = tritongemm.gemm(out, shuffle, backend="triton")
    for _ in range(50):
        due = due[:, order]
    graph.replay()
    assert torch.equal(out, due)


def test_a_list_in_a_graph():
    a, b = [integers(5, 64), integers(70, 32)], [integers(64, 48), integers(32, 16)]
    tritongemm.grouped_gemm(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = tritongemm.grouped_gemm(a, b)
    a[1].copy_(integers(70, 32))
    graph.replay()
    assert all(torch.equal(out, x @ y) for out, x, y in zip(outputs, a, b, strict=True))


def test_new_threads_call_at_once():
    b, inputs = integers(512, 1024), [integers(1024, 512) for _ in range(8)]
    tritongemm.gemm(inputs[0], b, backend="triton")
    with ThreadPoolExecutor(8) as threads:
        outputs = list(threads.map(lambda a: tritongemm.gemm(a, b, backend="triton"), inputs))
    assert all(torch.equal(out, a @ b) for out, a in zip(outputs, inputs, strict=True))


def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="b is on cpu, but a is on cuda:0"):
        tritongemm.gemm(integers(8, 8), integers(8, 8).cpu())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_gpu_that_is_not_current():
    a = integers(256, 256).to("cuda:1")
    assert torch.equal(tritongemm.gemm(a, a, backend="triton"), a @ a)
    assert torch.cuda.current_device() == 0


@pytest.mark.hopper
def test_short_memory_warns_and_takes_a_path_with_no_scratch():
    a, b = integers(4096, 4096, dtype=torch.float32), integers(4096, 4096, dtype=torch.float32)
    due, scratch = a @ b, tritongemm.explain(a, b).scratch_bytes
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + due.nbytes + scratch // 2
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties(0).total_memory)
    try:
        with pytest.warns(UserWarning, match="scratch memory"):
            out = tritongemm.gemm(a, b, backend="triton")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.equal(out, due)
