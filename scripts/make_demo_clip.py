"""Make rtloc/demo/clip.flac and its truth, and the tests' two dry sentences.

    pip install piper-tts huggingface_hub; apt-get install libmysofa1
    python scripts/make_demo_clip.py

The talker is Piper's "ljspeech" voice, trained on the public-domain LJ Speech recordings. The masker is synthesized
noise, the room is simulated, and the head is the KEMAR measured by Bill Gardner and Keith Martin (MIT Media Lab).
"""

import json
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from scipy import signal

from rtloc.demo import CLIP, SPEECH, TRUTH
from rtloc.grid import HOPS_PER_SECOND, RATE, Floats
from rtloc.scenes import synthesis
from rtloc.scenes.corpus import speaking
from rtloc.scenes.heads import Head
from rtloc.scenes.protocol import place
from rtloc.scenes.rooms import SimulatedRoom

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
HEAD = Path("/usr/share/libmysofa/MIT_KEMAR_normal_pinna.sofa")
SENTENCES = [
    ("I am standing on your left, by the window.", 50),
    ("Now I have walked over to your right.", -60),
    ("And here I am, nearly in front of you.", 10),
]
MASKER_AZIMUTH, MASKER_LEVEL = -25, 5  # degrees; dBA above the talker
PAUSE = 0.7
TEST_SENTENCES = [
    "Please bring the yellow basket from the kitchen table.",
    "Seven quiet sailors were watching the harbour lights.",
]


def speak(voice: PiperVoice, text: str) -> Floats:
    """A sentence at 16 kHz, spoken the same way every time."""
    chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    sound = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return signal.resample_poly(sound, RATE, voice.config.sample_rate).astype(np.float32)


def main() -> None:
    """Write the files."""
    weights, settings = (hf_hub_download("rhasspy/piper-voices", VOICE + ending) for ending in ("", ".json"))
    voice = PiperVoice.load(weights, settings)
    for number, text in enumerate(TEST_SENTENCES):
        soundfile.write(SPEECH / f"{number}.flac", 0.5 * speak(voice, text), RATE)
    rng = np.random.default_rng(1)
    room = SimulatedRoom(Head.read(HEAD), decay=0.4, direct_to_reverberant=6)
    gap = np.zeros(int(PAUSE * RATE), np.float32)
    parts, talker = [np.zeros((2, len(gap)), np.float32)], []
    for text, azimuth in SENTENCES:
        dry, start = speak(voice, text), sum(part.shape[1] for part in parts) / RATE
        first, last = np.flatnonzero(speaking(dry))[[0, -1]] / HOPS_PER_SECOND
        talker.append({"start": round(start + first, 2), "end": round(start + last, 2), "azimuth": azimuth})
        level = 10 * np.log10(len(dry) / (len(dry) + len(gap)))
        parts.append(place(np.concatenate([dry, gap]), room, azimuth, level, rng))
    speech = np.concatenate(parts, axis=1)
    length = speech.shape[1]
    noise = synthesis.equalise(rng.standard_normal((length,), np.float32), rng, 2, -5)
    masker = place(noise * np.exp(0.3 * synthesis.wander(rng, length, 3)), room, MASKER_AZIMUTH, MASKER_LEVEL, rng)
    soundfile.write(CLIP, (speech + masker).T, RATE, "PCM_16")
    truth = {"talker": talker, "masker": {"azimuth": MASKER_AZIMUTH, "level": MASKER_LEVEL}}
    TRUTH.write_text(json.dumps(truth, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
