"""Speaks with a Piper voice and writes a WAV file. How long it is depends on the model's values.

    pip install ".[examples]"
    python examples/speak.py [-o speech.wav] ["həlˈoʊ wˈɜːld."]

It takes phonemes, such as `espeak-ng -q --ipa "Hello, world."` prints. The first run downloads the
voice, 64 MB, from the Hugging Face Hub.
"""  # noqa: RUF002

import argparse
import json
import unicodedata
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import anyshape

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "kəmpˈaɪl wˈʌns, ænd ɹˈʌn æɾ ˈɛni ʃˈeɪp."  # noqa: RUF001
START, GAP, END = "^", "_", "$"


def speak(model: anyshape.Model, voice: dict[str, Any], phonemes: str) -> np.ndarray:
    """16-bit samples. Phonemes that the voice does not have are skipped."""
    table, settings = voice["phoneme_id_map"], voice["inference"]
    known = [phoneme for phoneme in unicodedata.normalize("NFD", phonemes) if phoneme in table]
    ids = [number for symbol in GAP.join([START, *known, END]) for number in table[symbol]]
    scales = [settings["noise_scale"], settings["length_scale"], settings["noise_w"]]
    audio = model(
        input=np.array([ids], np.int64),
        input_lengths=np.array([len(ids)], np.int64),
        scales=np.array(scales, np.float32),
    ).ravel()
    return (audio * (32767 / max(np.abs(audio).max(), 0.01))).astype("<i2")


def write_wav(path: Path, samples: np.ndarray, rate: int) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, samples.itemsize, rate, len(samples), "NONE", ""))
        file.writeframes(samples.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description="Speaks phonemes into a WAV file.")
    parser.add_argument("phonemes", nargs="?", default=PHONEMES, help="in IPA")
    parser.add_argument("-o", "--output", type=Path, default=Path("speech.wav"))
    arguments = parser.parse_args()

    voice = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    model = anyshape.compile(hf_hub_download(REPOSITORY, VOICE))
    samples, rate = speak(model, voice, arguments.phonemes), voice["audio"]["sample_rate"]
    write_wav(arguments.output, samples, rate)
    print(f"wrote {len(samples) / rate:.1f} seconds to {arguments.output}")


if __name__ == "__main__":
    main()
