"""Scenes that test a tracker hop by hop. Each trial returns counts of hops, which add up over scenes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import signal

from rtloc.evaluation.runner import Row
from rtloc.grid import DIRECTIONS, HOP, HOPS_PER_SECOND, RATE, STEP, Floats, grid_error
from rtloc.localization.estimates import Estimates
from rtloc.scenes.corpus import speaking
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEVEL, Protocol, draw_apart, draw_sound, place
from rtloc.scenes.rooms import MIN_SEPARATION, MeasuredRoom, Room

APART = 30.0  # the least angle between two talkers, in degrees
SPEED = 30.0  # of a moving talker, in degrees per second
HOLD = 10  # a new talker counts as reached once the estimate is right for this many hops in a row
SETTLED = 50  # the estimate counts as settled this many hops after a talker's first word
CONFIDENCE_BINS = 10
_SECONDS = 6
_SHORT_LENGTH = 5 * RATE // 2

type Locate = Callable[[Floats], Estimates]
type _DrawAzimuth = Callable[[Room, list[float], np.random.Generator], float]


def _anywhere_apart(room: Room, taken: list[float], rng: np.random.Generator) -> float:
    return draw_apart(room.azimuths, taken, APART, rng)


@dataclass(frozen=True)
class Trials:
    """The kinds of trial. Each method takes a scene's number, and returns that scene's row."""

    protocol: Protocol
    locate: Locate

    def _sentence(self, rng: np.random.Generator) -> Floats:
        """Draw a sentence, trimmed to run from its first word to its last."""
        dry = draw_sound(self.protocol.speech, None, rng)[0]
        words = np.flatnonzero(speaking(dry))
        return at_level(dry[words[0] * HOP : (words[-1] + 1) * HOP], LEVEL)

    def _masker(self, kind: str, room: Room, taken: list[float], length: int, rng: np.random.Generator) -> Floats:
        noise = draw_sound(self.protocol.maskers[kind], length, rng)[0]
        return place(noise, room, draw_apart(room.azimuths, taken, MIN_SEPARATION, rng), 0, rng)

    def one(self, number: int) -> Row:
        """A scene of the paper's protocol: activity, confidence, and tracks that should not be there."""
        scene = self.protocol.scene(number)
        result = self.locate(scene.audio)
        talking = scene.clearly_talking
        right = (grid_error(result.azimuth, scene.azimuth) <= 5)[result.active]
        confidence = result.confidence[result.active]
        row: Row = {name: scene.facts[name] for name in ("room", "masker", "ratio")}
        row |= {"talking": talking.sum(), "talking_active": result.active[talking].sum()}
        row |= {"lone": len(result), "lone_second": (np.isfinite(result.talkers).sum(axis=1) > 1).sum()}
        row |= {"faulted": (result.condition != "ok").sum()}
        row |= {"right": right.sum(), "right_confidence": confidence[right].sum()}
        row |= {"wrong": (~right).sum(), "wrong_confidence": confidence[~right].sum()}
        bins = np.minimum((confidence * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
        gaps = np.bincount(bins, confidence - right, CONFIDENCE_BINS)
        return row | {f"overconfidence_{index}": gap for index, gap in enumerate(gaps)}

    def turn(self, number: int) -> Row:
        """A second talker starts as the first ends, with a masker as loud as either."""
        rng, kind, _, name, room = self._at_one_ratio.setting(number, 1)
        sentences = [self._sentence(rng), self._sentence(rng)]
        length = sum(map(len, sentences))
        start = 0
        azimuths: list[float] = []
        mixture = np.zeros((2, length), np.float32)
        for dry in sentences:
            azimuths.append(draw_apart(room.azimuths, azimuths, APART, rng))
            alone = np.pad(dry, (start, length - start - len(dry)))
            mixture += place(alone, room, azimuths[-1], 10 * np.log10(len(dry) / length), rng)
            start += len(dry)
        result = self.locate((mixture + self._masker(kind, room, azimuths, length, rng)).T)
        parts = np.split(result.azimuth, [len(sentences[0]) // HOP])
        right = [grid_error(part, azimuth) <= 5 for part, azimuth in zip(parts, azimuths, strict=True)]
        held = np.convolve(right[1], np.ones(HOLD), "valid") == HOLD
        settled = np.concatenate([part[SETTLED:] for part in right])
        row: Row = {"room": name, "masker": kind, "settled": len(settled), "settled_right": settled.sum()}
        return row | {"reached_ms": 1000 * (held.argmax() + 1) / HOPS_PER_SECOND if held.any() else np.inf}

    def starts(self, number: int) -> Row:
        """Three turns from changing places, each after a pause of 0.5 to 2.5 s, and a masker 0, 10 or 60 dB weaker."""
        rng, kind, ratio, name, room = replace(self.protocol, ratios=(0, 10, 60)).setting(number, 6)
        sentences = [self._sentence(rng)[: _SECONDS // 2 * RATE] for _ in range(3)]
        pauses = HOP * rng.integers(50, 250, len(sentences))
        ends = np.cumsum(pauses + [len(dry) for dry in sentences])
        azimuths: list[float] = []
        mixture = np.zeros((2, ends[-1]), np.float32)
        for dry, end in zip(sentences, ends, strict=True):
            azimuths.append(draw_apart(room.azimuths, azimuths[-1:], APART, rng))
            alone = np.pad(dry, (end - len(dry), ends[-1] - end))
            mixture += place(alone, room, azimuths[-1], 10 * np.log10(len(dry) / ends[-1]), rng)
        result = self.locate((mixture + self._masker(kind, room, azimuths, ends[-1], rng) * 10 ** (-ratio / 20)).T)
        errors, waits = [], []
        for dry, end, azimuth in zip(sentences, ends, azimuths, strict=True):
            turn = slice((end - len(dry)) // HOP, end // HOP)
            if result.active[turn].any() and not result.active[turn.start - 1]:
                waits.append(result.active[turn].argmax() + 1)
                errors.append(abs(result.azimuth[turn][waits[-1] - 1] - azimuth))
        row: Row = {"room": name, "masker": kind, "ratio": ratio, "starts": len(errors)}
        return row | {"starts_wrong": np.greater(errors, 20).sum(), "starts_ms": 1000 * sum(waits) / HOPS_PER_SECOND}

    def moving(self, number: int) -> Row:
        """A talker walks at 30 degrees per second, first alone and then with an equally loud masker.

        Only rooms that have a response for every direction are used.
        """
        places = self.protocol.places.items()
        usable = {name: at for name, at in places if not isinstance(at, MeasuredRoom) or len(at.azimuths) == DIRECTIONS}
        if not usable:
            return {}
        rng, kind, _, name, room = replace(self._at_one_ratio, places=usable).setting(number, 2)
        dry = self._sentence(rng)[: _SECONDS * RATE]
        walk = SPEED * np.arange(len(dry)) / RATE
        path = rng.choice([-1, 1]) * (rng.uniform(-90, 90 - walk[-1]) + walk)
        binaural = np.zeros((2, len(dry)), np.float32)
        for azimuth in room.azimuths:  # the sound fades from each direction's response into the next
            share = np.maximum(1 - np.abs(path - azimuth) / STEP, 0)
            if len(near := np.flatnonzero(share)):
                part = signal.fftconvolve((dry * share)[None, near], room.impulse(azimuth, rng), axes=1)
                binaural[:, near[0] : near[0] + part.shape[1]] += part[:, : len(dry) - near[0]]
        binaural = at_level(binaural, LEVEL)
        row = dict[str, object](room=name, masker=kind)
        for case, audio in (("alone", binaural), ("masked", binaural + self._masker(kind, room, [], len(dry), rng))):
            result = self.locate(audio.T)
            close = grid_error(result.azimuth, path[HOP - 1 :: HOP]) <= 10
            row |= {case: result.active.sum(), f"{case}_close": close[result.active].sum()}
        return row

    def two(self, number: int) -> Row:
        """Two equally loud talkers at once."""
        return self._two_talkers(number, 3, _SECONDS * RATE, 0, _anywhere_apart)

    def unequal(self, number: int) -> Row:
        """Two talkers at once for 2.5 s: one ahead, and the other 30 to 75 degrees aside and 5 dB weaker."""

        def draw(room: Room, taken: list[float], rng: np.random.Generator) -> float:
            wanted = rng.choice([-1, 1]) * rng.uniform(APART, 75) if taken else 0
            return float(
                min((each for each in room.azimuths if each not in taken), key=lambda each: abs(each - wanted))
            )

        return self._two_talkers(number, 7, _SHORT_LENGTH, -5, draw)

    def _two_talkers(self, number: int, stream: int, length: int, second_level: float, draw: _DrawAzimuth) -> Row:
        rng, _, _, name, room = self._at_one_ratio.setting(number, stream)
        azimuths: list[float] = []
        mixture = np.zeros((2, length), np.float32)
        for level in (0, second_level):
            dry = self._sentence(rng)
            while len(dry) < length:
                dry = np.concatenate([dry, np.zeros(RATE // 5, np.float32), self._sentence(rng)])
            azimuths.append(draw(room, azimuths, rng))
            mixture += place(dry[:length], room, azimuths[-1], level, rng)
        result = self.locate(mixture.T)[HOPS_PER_SECOND:]
        both = np.all([(grid_error(result.talkers, azimuth) <= 5).any(axis=1) for azimuth in azimuths], axis=0)
        main = (grid_error(result.azimuth[:, None], azimuths) <= 5).any(axis=1)
        row: Row = {"room": name, "two": len(result), "two_both": both.sum(), "two_main": main.sum()}
        return row | {"two_switches": (np.abs(np.diff(result.azimuth)) > APART / 2).sum()}

    def nobody(self, number: int) -> Row:
        """A masker alone."""
        rng, kind, _, name, room = self._at_one_ratio.setting(number, 4)
        result = self.locate(self._masker(kind, room, [], 4 * RATE, rng).T)
        return {"room": name, "masker": kind, "nobody": len(result), "nobody_active": result.active.sum()}

    @property
    def _at_one_ratio(self) -> Protocol:
        return replace(self.protocol, ratios=(0,))
