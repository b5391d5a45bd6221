"""The GPU's speed targets. They want it to themselves, so they run only when asked for."""

from importlib import import_module

import pytest
from tests.helpers.gpu_support import require_gpu


@pytest.fixture(scope="module")
def benchmark_module(request):
    require_gpu()
    if not request.config.getoption("--gpu-speed"):
        pytest.skip("timed tests run only with --gpu-speed")
    pytest.importorskip("torch")
    return import_module("gpu")


def test_kernels_reach_most_of_the_copy_bandwidth(benchmark_module):
    measured = list(benchmark_module.bandwidths(lengths=(128, 384, 1024, 4096)))
    assert [item for item in measured if item.share_of_copy < 0.9] == []


def test_the_encoder_against_torch(benchmark_module):
    times = benchmark_module.encoder_latencies()
    short, batch = times[1, 128], times[32, 128]
    assert short["anyshape"] <= short["eager"] / 2
    assert short["anyshape"] <= short["torch.compile"]
    assert batch["anyshape"] <= batch["eager"]
