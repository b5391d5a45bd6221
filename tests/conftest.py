import os

import pytest

# For every process that a test starts, too. Tests of the cache give it a folder of their own.
os.environ["ANYSHAPE_CACHE"] = "off"

collect_ignore = ["platforms"]

MINILM = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def minilm_path():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(MINILM, "onnx/model.onnx")
    except Exception as error:  # The client raises many kinds, by version and by cause.
        pytest.skip(f"cannot download {MINILM}: {type(error).__name__}")


@pytest.fixture
def sse2(monkeypatch):
    """Compiles for plain SSE2: narrower vectors, no masks and no fused multiply-add."""
    from anyshape.lowering.target import Target

    if not Target.host().is_x86:
        pytest.skip("SSE2 is x86's baseline")
    baseline = Target(Target.host().triple, "x86-64", "+sse2")
    assert baseline.vector_bytes == 16
    monkeypatch.setattr(Target, "host", lambda: baseline)


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=["device", "emulator"],
        help="run every model on this GPU, and compare its results with the CPU's",
    )
    parser.addoption("--machine", choices=["arm", "windows"], help="the one for tests/platforms")
    parser.addoption(
        "--schedule-for",
        metavar="CPU",
        help="give every model that baseline's schedules, in this processor's instructions",
    )


@pytest.fixture(scope="session", autouse=True)
def _every_model_with_other_schedules(request):
    if (cpu := request.config.getoption("--schedule-for")) is None:
        yield
        return
    from tests.helpers.other_schedules import schedules_of

    with schedules_of(cpu):
        yield


@pytest.fixture(scope="module", params=["emulator", "device"])
def gpu(request):
    """The emulator, and then None for the real device, which skips where there is none."""
    from tests.helpers.gpu_support import gpu_of

    with gpu_of(request.param) as emulator:
        yield emulator


@pytest.fixture(scope="session", autouse=True)
def _every_model_on_a_gpu(request):
    if (kind := request.config.getoption("--gpu")) is None:
        yield
        return
    from tests.helpers.gpu_support import compile_for_both, gpu_of

    with gpu_of(kind), pytest.MonkeyPatch.context() as patch:
        compile_for_both(patch)
        yield
