import pytest
import torch
from torch.testing import assert_close


@pytest.fixture
def leaf(device):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.float64: torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


def assert_same_with_gradients(ours, theirs, inputs, **tolerances):
    assert_close(ours, theirs, **tolerances)
    grad = torch.randn_like(theirs)
    assert_close(torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(theirs, inputs, grad), **tolerances)
