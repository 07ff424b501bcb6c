"""How often each kind of voice is taken for a talker, and how often an instrument is."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtloc.evaluation.measures import Measure, System, ratio_of, run_measures
from rtloc.evaluation.runner import Row, Workers
from rtloc.grid import RATE, Floats
from rtloc.io.digest import describe_files
from rtloc.model.model import ModelLike
from rtloc.scenes import voices
from rtloc.scenes.corpus import bridged, by_subfolder, is_held_out, speaking
from rtloc.scenes.protocol import LEVEL, Protocol, draw_sound, place, sounds_in

_NOT_INSTRUMENTS = ("applause", "keyboard", "laughter")  # among the maskers
_LEAD_IN = RATE // 2  # of the microphones' noise alone
_NOISE_DB = -45.0  # against the voice


@dataclass(frozen=True)
class Voice:
    """Recordings of one kind of voice, or ordinary speech and a function that imitates the kind."""

    files: Sequence[Path]
    imitate: Callable[[Floats, np.random.Generator], Floats] | None = None


def standard_voices(data: Path, split: str) -> dict[str, Voice]:
    """The kinds of voice for "test" or "val". The data folder has no real whispers or shouts to measure with."""
    speech = sounds_in(data / "speech" / split)
    kinds = {
        "adults' reading": Voice(speech),
        "imitated whispers": Voice(speech, voices.whispered_by_lpc),
        "imitated shouting": Voice(speech, voices.shouted),
    }
    if split == "test":
        kinds |= {name: Voice(paths) for name, paths in by_subfolder(data.absolute() / "voices" / "val").items()}
    else:
        children = list(filter(is_held_out, sounds_in(data / "voices" / "train" / "children")))
        kinds |= {"children": Voice(children), "imitated singing": Voice(speech, voices.sung)}
    maskers = by_subfolder(data.absolute() / "maskers" / split).items()
    kinds["instruments"] = Voice([path for name, paths in maskers if name not in _NOT_INSTRUMENTS for path in paths])
    return {name: voice for name, voice in kinds.items() if voice.files}


def voice_scene(protocol: Protocol, voice: Voice, number: int) -> tuple[Floats, np.ndarray, Row]:
    """Place one voice in a quiet room. Returns the audio, the hops in which it sounds, and what was drawn."""
    rng, _, _, name, room = replace(protocol, maskers={"none": voice.files}, ratios=(0,)).setting(number, 12)
    dry, file = draw_sound(voice.files, None, rng)
    dry = np.pad(voice.imitate(dry, rng) if voice.imitate else dry, (_LEAD_IN, 0))
    azimuth = float(rng.choice(room.azimuths))
    heard = place(dry, room, azimuth, 0, rng).T
    noise = rng.standard_normal(heard.shape, np.float32) * np.float32(10 ** ((LEVEL + _NOISE_DB) / 20))
    return heard + noise, bridged(speaking(dry)), {"room": name, "file": file, "azimuth": azimuth}


def evaluate_voices(
    protocol: Protocol,
    kinds: Mapping[str, Voice],
    output: str | os.PathLike[str],
    scenes: int = 1600,
    model: ModelLike = None,
    method: str = "tracker",
    workers: Workers | None = None,
) -> list[Row]:
    """Play each kind of voice in turn, alone in the protocol's rooms. Returns the rows of summary.csv."""
    system = System.load(model, method)

    def job(number: int) -> Row:
        count, kind = divmod(number, len(kinds))
        name, voice = list(kinds.items())[kind]
        audio, sounding, facts = voice_scene(protocol, voice, count)
        active = system.locate(audio).active[sounding]
        return {"trial": name, "hops": len(active), "active": int(active.sum())} | facts

    measures: list[Measure] = [(f"{name}: active (%)", name, ratio_of("active", "hops")) for name in kinds]
    sounds = {name: describe_files(voice.files) for name, voice in kinds.items()}
    identity = system.identity("voices") | {"voices": sounds}
    return run_measures(job, protocol.identity | identity, measures, scenes, output, workers)
