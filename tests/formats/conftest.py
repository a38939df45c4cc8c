import pytest
import yaml

from tritongemm import formats
from tritongemm.core import TARGETS


@pytest.fixture
def read_text(tmp_path):
    """Save text or bytes under a name, and read it."""

    def read(content, name="config.yaml", target="gfx942", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return formats.read([path], TARGETS[target], **options)

    return read


@pytest.fixture
def read_config(read_text):
    """Read a one-group Tensile config. Keyword arguments are ProblemType keys."""

    def read(forks=(), sizes=None, runs=(), settings=None, target="gfx942", overrides=(), group=None, **problem_type):
        final = [{"ProblemSizes": sizes or [{"Exact": [128, 32, 1, 64]}]}, *({k: v} for k, v in dict(runs).items())]
        parameters = {"ForkParameters": [{k: v} for k, v in dict(forks).items()], "BenchmarkFinalParameters": final}
        block = {"OperationType": "GEMM", "DataType": "H", "Batched": True, **problem_type}
        config = {"GlobalParameters": settings, "BenchmarkProblems": [[block, parameters | (group or {})]]}
        return read_text(yaml.safe_dump(config, sort_keys=False), target=target, overrides=overrides)

    return read


@pytest.fixture
def read_group(read_config):
    def read(*arguments, **options):
        workload = read_config(*arguments, **options)
        assert not workload.errors
        (group,) = workload.groups
        return group

    return read
