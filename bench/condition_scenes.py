"""Scenes with faulty wiring, with the wrong microphones, and with nothing wrong, for `bench.conditions`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import signal

from rtloc.grid import HOP, RATE, Floats
from rtloc.io.audio import read_audio
from rtloc.scenes import synthesis
from rtloc.scenes.corpus import AUDIO, excerpt, find, read_sound, speaking
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEVEL, Protocol, draw_apart, draw_sound, heads_in, place, standard
from rtloc.scenes.rooms import Room, SimulatedRoom

SECONDS = 10
LENGTH = SECONDS * RATE
Generator = np.random.Generator
type Fault = Callable[[Floats, Generator], Floats]
"""From sound audio (frames, 2) to what faulty wiring makes of it."""


def _delayed(audio: Floats, milliseconds: Floats | float) -> Floats:
    """The second channel comes late, by an amount that may change from sample to sample."""
    fine = signal.resample_poly(audio[:, 1], 8, 1)
    position = 8 * (np.arange(len(audio)) - np.asarray(milliseconds) * RATE / 1000)
    return np.column_stack([audio[:, 0], np.interp(position, np.arange(len(fine)), fine, left=0)])


def _dead(audio: Floats, rng: Generator) -> Floats:
    hiss = synthesis.equalise(rng.standard_normal(len(audio)), rng, 2, rng.uniform(-3, 0))
    return np.column_stack([audio[:, 0], hiss * audio[:, 0].std() / hiss.std() * 10 ** (-30 / 20)])


def _processed(audio: Floats, rng: Generator) -> Floats:
    """The second channel is a beam with noise suppression and gain, which take 8 to 40 ms."""
    spectrum = signal.stft(audio.mean(axis=1), nperseg=256)[2]
    power = np.square(np.abs(spectrum))
    gain = np.maximum(1 - 2 * np.median(power, axis=1, keepdims=True) / (power + 1e-20), 0.1)
    beam = rng.uniform(1, 4) * signal.istft(gain * spectrum, nperseg=256)[1][: len(audio)]
    return _delayed(np.column_stack([audio[:, 0], beam]), rng.uniform(8, 40))


FAULTS: dict[str, Fault] = {
    "one channel inverted": lambda audio, _: audio * [1, -1],
    "one channel only hisses, 30 dB down": _dead,
    "5 ms between the channels": lambda audio, _: _delayed(audio, 5),
    "2 to 100 ms between the channels": lambda audio, rng: _delayed(audio, 2 * 50 ** rng.random()),
    "clocks that drift by 0.1%": lambda audio, _: _delayed(audio, np.arange(len(audio)) / RATE),
    "a processed channel beside a raw one": _processed,
}


class Scenes:
    """Each scene is audio (frames, 2) at 16 kHz. Those that are simulated start with the first word."""

    def __init__(self, data: Path, split: str) -> None:
        self._data, self._protocol = data, standard(data, split)
        self._heads = heads_in(data / "heads" / split)
        self._ambience = find(data / "ambience" / "val", AUDIO)

    def _talk(self, rng: Generator) -> Floats:
        """Sentences with pauses of up to 1.5 s between them."""
        parts: list[Floats] = []
        while sum(map(len, parts)) < LENGTH:
            dry = at_level(draw_sound(self._protocol.speech, None, rng)[0], LEVEL)
            parts += [dry[HOP * speaking(dry).argmax() :], np.zeros(int(rng.uniform(0.1, 1.5) * RATE), np.float32)]
        return np.concatenate(parts)[:LENGTH]

    def _record(self, room: Room, azimuths: list[float], kind: str, rng: Generator) -> Floats:
        """Talkers and the microphones' own noise. Half of the scenes have a masker 5 to 20 dB under a talker."""
        sound = sum(place(self._talk(rng), room, azimuth, 0, rng) for azimuth in azimuths)
        if rng.random() < 0.5:
            masker = draw_sound(self._protocol.maskers[kind], LENGTH, rng)[0]
            sound = sound + place(masker, room, draw_apart(room.azimuths, azimuths, 10, rng), rng.uniform(-20, -5), rng)
        return (sound + rng.normal(0, 10 ** ((LEVEL - rng.uniform(30, 60)) / 20), (2, LENGTH))).T

    def _setting(self, number: int, stream: int, protocol: Protocol | None = None) -> tuple[Generator, str, Room]:
        rng, kind, _, _, room = replace(protocol or self._protocol, ratios=(0,)).setting(number, stream)
        return rng, kind, room

    def talkers(self, count: int, number: int) -> Floats:
        """One or more talkers at once, at least 30 degrees apart."""
        rng, kind, room = self._setting(number, 10 + count)
        azimuths: list[float] = []
        for _ in range(count):
            azimuths.append(draw_apart(room.azimuths, azimuths, 30, rng))
        return self._record(room, azimuths, kind, rng)

    def behind(self, number: int) -> Floats:
        """A talker behind a measured head."""
        rng, kind, room = self._setting(number, 20, replace(self._protocol, places={"heads": self._heads}))
        return self._record(room, [rng.uniform(100, 260)], kind, rng)

    def faulty(self, fault: Fault, number: int) -> Floats:
        """One talker, with a fault on either channel."""
        audio, order = self.talkers(1, number), slice(None, None, -1 if number % 2 else 1)
        return fault(audio[:, order], np.random.default_rng(number))[:, order]

    def bare(self, spacing: tuple[float, float], number: int) -> Floats:
        """One talker in a simulated room, heard by two bare microphones with a spacing in the given range."""
        rng, kind, _ = self._setting(number, 21)
        room = SimulatedRoom.draw(Head.bare(rng.uniform(*spacing)), rng, anechoic=0)
        return self._record(room, [float(rng.choice(room.azimuths))], kind, rng)

    def simulated(self, short: int, long: int) -> dict[str, Iterator[Floats]]:
        """Sound input on heads: so many `short` scenes of the protocol, and so many `long` ones of each kind."""
        return {
            "the paper's protocol": (self._protocol.scene(number).audio for number in range(short)),
            "one talker": map(partial(self.talkers, 1), range(long)),
            "two talkers": map(partial(self.talkers, 2), range(long)),
            "a talker behind": map(self.behind, range(long)),
        }

    def locata(self, with_ambience: bool) -> Iterator[Floats]:
        """The real recordings of a dummy head: as they are, or with each real place made diffuse and added at 0 dB."""
        for number, path in enumerate(sorted(self._data.glob("recordings/locata-*.flac"))):
            audio, rng = read_audio(path)[0], np.random.default_rng(number)
            if not with_ambience:
                yield audio
                continue
            for ambience in map(read_sound, self._ambience[number::2]):
                noises = np.array([np.roll(excerpt(ambience, len(audio), rng), shift) for shift in (0, 3 * RATE)])
                yield audio + at_level(self._heads[0].diffuse(noises), 10 * np.log10(np.mean(np.square(audio)))).T

    def respeaker(self, diagonal: bool) -> Iterator[Floats]:
        """Real recordings of speech by pairs of a ReSpeaker 4-Mic HAT: 8.1 cm apart on the diagonal, or else 5.7 cm."""
        for path in sorted(self._data.glob("recordings/respeaker-4-hat/*.flac")):
            audio = read_audio(path)[0]
            yield from (audio[:, pair] for pair in combinations(range(4), 2) if (pair[1] - pair[0] == 2) == diagonal)
