"""Published packages that make their own sessions, with only the import replaced."""

import importlib.util
import pickle
import textwrap

import numpy as np
import pytest
from tests.helpers.support import run_python

pytestmark = pytest.mark.slow

SPEECH = """
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
files = [hf_hub_download("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json")]
no_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
chunks = PiperVoice.load(*files).synthesize("Compile it once. Run it at any shape.", no_noise)
speech = [chunk.audio_float_array for chunk in chunks]
"""
CLIENTS = {
    "piper": SPEECH + "result = speech",
    "silero_vad": SPEECH
    + textwrap.dedent("""
        import torch
        from silero_vad import get_speech_timestamps, load_silero_vad
        audio = np.concatenate([speech[0], np.zeros(22050, np.float32), speech[1]])
        audio = torch.from_numpy(audio[np.arange(0, len(audio) - 1, 22050 / 16000).astype(int)])
        model = load_silero_vad(onnx=True)
        spans = [[span["start"], span["end"]] for span in get_speech_timestamps(audio, model)]
        assert len(spans) == 2
        result = [spans, model.audio_forward(audio, 16000), model.audio_forward(audio[::2], 8000)]
        result = list(map(np.asarray, result))
    """),
    "magika": """
        import json, pathlib
        from magika import Magika
        found = Magika().identify_paths([pathlib.Path(x) for x in (json.__file__, sys.executable)])
        result = [[str(x.output.label) for x in found], [x.score for x in found]]
    """,
    "rapidocr_onnxruntime": """
        from PIL import Image, ImageDraw
        from rapidocr_onnxruntime import RapidOCR
        image = Image.new("RGB", (420, 130), "white")
        ImageDraw.Draw(image).text((12, 14), "Compile once\\nRun at 1234", "black", font_size=40)
        result = list(zip(*RapidOCR()(np.asarray(image))[0]))
    """,
}


def result_of(client, runtime, folder):
    code = f"import pickle, sys, numpy as np, {runtime}\nsys.modules['onnxruntime'] = {runtime}\n"
    code += textwrap.dedent(CLIENTS[client]) + "\npickle.dump(result, open(sys.argv[1], 'wb'))"
    run_python(code, path := folder / runtime, check=True)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_gives_its_usual_results(client, tmp_path):
    for package in (client, *["piper"] * (SPEECH in CLIENTS[client])):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
    ours, theirs = (result_of(client, x, tmp_path) for x in ("anyshape.onnxruntime", "onnxruntime"))
    assert theirs
    for got, want in zip(ours, theirs, strict=True):
        if np.asarray(want).dtype.kind == "f":
            np.testing.assert_allclose(got, want, atol=2e-3)
        else:
            np.testing.assert_array_equal(got, want)
