"""Dynamic scenes for training: turns, overlap, movement and silence, in crowds and other backgrounds."""

import typing
from dataclasses import dataclass, replace

import numpy as np
from scipy import signal

from rtloc.grid import HOP, HOPS_PER_SECOND, RATE, Floats, frontal, wrap
from rtloc.scenes import ambience, synthesis
from rtloc.scenes.corpus import speaking
from rtloc.scenes.devices import record
from rtloc.scenes.heads import RESOLUTION, TAPS
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.scenes.turning import quick_turns

LEVEL = -30.0  # dBA of a talker
_STANDS_OUT_DB = 6.0  # a talker is at least this much louder than any one voice of a crowd
# A very loud masker in a very reverberant room leaves nothing to learn from. So the lowest SNR of a scene rises
# as its direct-to-reverberant ratio falls from the second of these values to the first.
_HARSH_DB = (-10.0, -4.0)
_RAISED_SHARE = 0.12  # of the talkers

# The odds of each kind of background, and of 0, 1 or 2 maskers. Those that are ALONE are for scenes with no talker.
_BACKGROUNDS = ("maskers", "crowd", "ambience")
_BACKGROUND_ODDS_ALONE = (0.46, 0.42, 0.12)
_MASKER_COUNT_ODDS = (0.08, 0.81, 0.11)
_MASKER_COUNT_ODDS_ALONE = (0.04, 0.82, 0.14)


class Sources(typing.Protocol):
    """Where a scene gets its dry sounds."""

    def utterance(self, rng: np.random.Generator) -> Floats:
        """Draw a sentence in any kind of voice."""

    def chatter(self, rng: np.random.Generator, length: int) -> Floats:
        """Draw `length` samples of one voice in a crowd."""

    def masker(self, rng: np.random.Generator, length: int) -> Floats:
        """Draw `length` samples of a sound that is not a voice."""

    def ambience(self, rng: np.random.Generator) -> Floats:
        """Draw the sound of a place."""


@dataclass(frozen=True)
class Odds:
    """How often each kind of scene is drawn. The defaults are the tracker's."""

    talkers: tuple[float, ...] = (0.18, 0.45, 0.31, 0.06)
    """The probabilities that a scene has no talker, or one, two or three."""
    overlap: float = 0.33
    """The probability that the talkers all talk at once."""
    own_voice: float = 0.08
    """The probability that the second talker is the wearer."""
    backgrounds: tuple[float, ...] = (0.6, 0.24, 0.16)
    """The probabilities that the background is maskers, a crowd or ambience."""
    motion: float = 1.0
    """A factor on the odds that a talker walks, and that the head turns."""
    longest_turn_hops: int = 200
    """The limit of a turn's length, where the talkers take turns."""
    second_starts: bool = False
    """Whether the second talker has the first turn."""


@dataclass(frozen=True)
class DynamicScene:
    """A scene, and the truth about each talker in it."""

    audio: Floats
    """(samples, channels) at the sample rate `rate`."""
    rate: int
    voices: Floats
    """(talkers, channels, samples) at 16 kHz, as the microphones hear them."""
    background: Floats
    """(channels, samples) at 16 kHz: everything else."""
    azimuths: Floats
    """(talkers, hops), folded to the front for two microphones."""
    speaking: np.ndarray
    """(talkers, hops)."""
    dry: Floats
    """(talkers, samples)."""
    has_crowd: bool = False
    has_own_voice: bool = False
    """Whether the second talker is the wearer."""


def draw_dynamic_scene(
    room: SimulatedRoom, hops: int, sources: Sources, rng: np.random.Generator, odds: Odds | None = None
) -> DynamicScene:
    """Draw a scene of `hops` hops."""
    length = hops * HOP
    has_ears = room.head.channels == 2
    odds = odds or (Odds() if has_ears else Odds(own_voice=0))
    dry, spoken = _conversation(hops, sources, odds, rng)
    stage = _Stage(room, _head_turns(length, odds.motion, rng), sources, rng)
    voices = np.zeros((len(dry), room.head.channels, length), np.float32)
    azimuths = np.zeros((len(dry), hops), np.float32)
    has_own_voice = False
    for talker, sound in enumerate(dry):
        if talker == 1 and rng.random() < odds.own_voice:
            voices[talker] = stage.own_voice(sound)
            has_own_voice = True
        else:
            moves = rng.random() < odds.motion * (0.35 if len(dry) == 1 else 0.12)
            voices[talker], path = stage.talker(sound, moves)
            azimuths[talker] = (frontal if has_ears else wrap)(path[HOP // 2 :: HOP])
    kind = rng.choice(_BACKGROUNDS, p=odds.backgrounds if len(dry) else _BACKGROUND_ODDS_ALONE)
    background = stage.background(kind, len(dry))
    audio, rate = record(voices.sum(axis=0) + background, rng)
    return DynamicScene(audio.T, rate, voices, background, azimuths, spoken, dry, kind == "crowd", has_own_voice)


class _Stage:
    """Places the sounds of one scene. `turning` is what the head's turns add to every azimuth, at each sample."""

    def __init__(self, room: SimulatedRoom, turning: Floats, sources: Sources, rng: np.random.Generator) -> None:
        self._room = room
        self._turning = turning
        self._sources = sources
        self._rng = rng
        self._length = len(turning)
        self._turns_far = np.ptp(turning) > 15
        self._behind = 0.5 if room.head.channels > 2 else 0.35 if self._turns_far else 0.1
        self._taken: list[float] = []
        # In dB an octave. A mouth or a loudspeaker is more directional at high frequencies, so they reverberate less.
        self._reverberation_tilt = min(rng.uniform(-3, 1.5), 0.0)

    def talker(self, sound: Floats, moves: bool) -> tuple[Floats, Floats]:
        """Return a talker as the microphones hear them, and their azimuth at each sample."""
        rng = self._rng
        path = _draw_azimuth(rng, self._taken, 15, self._behind) + self._turning
        path = path + (_movement(self._length, rng) if moves else 0)
        room = self._room.farther(rng.normal(0, 1.5))
        dullness = rng.uniform(0.4, 0.9) if room.decay and rng.random() < 0.2 else 0.0  # of one who faces away
        power = 1 + 10 ** (-room.direct_to_reverberant / 10) * bool(room.decay)
        heard = self._place(room, sound, path, dullness) * np.float32(1.15 / np.sqrt(power))
        return _from_above(heard, rng) if rng.random() < _RAISED_SHARE else heard, path

    def own_voice(self, sound: Floats) -> Floats:
        """Return the wearer's own voice, which is ahead, close, loud and dull."""
        room = replace(self._room, direct_to_reverberant=self._rng.uniform(14, 24))
        close = synthesis.equalise(sound, self._rng, 2, self._rng.uniform(-4, -1))
        return convolve(close, room.impulse(0, self._rng)) * np.float32(10 ** (self._rng.uniform(8, 16) / 20))

    def background(self, kind: str, talkers: int) -> Floats:
        """Draw all that is not a talker. `kind` is one of `_BACKGROUNDS`."""
        rng, head = self._rng, self._room.head
        shape = head.channels, self._length
        lowest_ratio = -18.0 if talkers < 2 else -8.0
        lowest_ratio *= float(np.interp(self._room.direct_to_reverberant, _HARSH_DB, (0.4, 1)))
        total = np.zeros(shape, np.float32)
        if kind == "crowd":
            total += self._crowd(rng.uniform(0.4 * lowest_ratio, 10))
        if kind == "ambience" or (kind == "crowd" and rng.random() < 0.2):
            diffused = ambience.METHODS[rng.integers(3)](head, self._sources.ambience(rng), self._length, rng)
            total += at_level(diffused, LEVEL - rng.uniform(lowest_ratio / 2 if kind == "ambience" else 3, 12))
        count_odds = _MASKER_COUNT_ODDS if talkers else _MASKER_COUNT_ODDS_ALONE
        for _ in range(rng.choice(3, p=count_odds) if kind == "maskers" else int(rng.random() < 0.12)):
            sound = self._sources.masker(rng, self._length) * _masker_envelope(self._length, rng)
            path = _draw_azimuth(rng, list(self._taken), rng.choice([0, 10, 10]), self._behind) + self._turning
            if kind != "maskers":
                ratio = rng.uniform(0, 16)
            elif talkers < 2 and rng.random() < 0.6:
                ratio = rng.uniform(lowest_ratio, lowest_ratio / 5)
            else:
                ratio = rng.uniform(lowest_ratio / 1.5, 16)
            total += at_level(self._place(self._room, sound, path), LEVEL - ratio)
        if rng.random() < 0.3:
            noise = head.diffuse(synthesis.coloured_noise(rng, shape))
            swell = np.exp(rng.choice([0, 0.3]) * synthesis.wander(rng, self._length, 3))
            total += at_level(noise * swell, LEVEL - rng.uniform(-3, 35))
        if rng.random() < 0.04:
            total += at_level(synthesis.wind(rng, *shape), LEVEL - rng.uniform(-3, 20))
        if rng.random() < 0.5:  # the microphones' own noise, which a faint voice hardly exceeds
            ratio = rng.uniform(25, 65) if rng.random() < 0.9 else rng.uniform(3, 25)
            total += rng.standard_normal(shape, np.float32) * np.float32(10 ** ((LEVEL - ratio) / 20))
        return total

    def _crowd(self, ratio: float) -> Floats:
        """Draw many voices at many distances, `ratio` dB under a talker, or lower if one of them would stand out."""
        rng = self._rng
        powers = 10 ** (rng.normal(0, rng.uniform(0.5, 3.5), int(synthesis.log_uniform(rng, 8, 24))) / 10)
        shares = powers / powers.sum()
        farther_db = rng.uniform(1, 12)
        total = np.zeros((self._room.head.channels, self._length), np.float32)
        in_front = self._room.head.channels == 2 and rng.random() < 0.5
        for share in shares:
            room = self._room.farther(farther_db + rng.normal(0, 1.5) - 10 * np.log10(share * len(shares)))
            azimuth = rng.uniform(-90, 90) if in_front else rng.uniform(-180, 180)
            path = azimuth + self._turning * self._turns_far
            heard = self._place(room, self._sources.chatter(rng, self._length), path, reflections=0)
            total += heard * np.float32(np.sqrt(share) / (heard.std() + 1e-9))
        return at_level(total, LEVEL - max(ratio, 10 * np.log10(shares.max()) + _STANDS_OUT_DB))

    def _place(
        self, room: SimulatedRoom, sound: Floats, path: Floats, dullness: float = 0.0, reflections: int = 2
    ) -> Floats:
        """Place a sound along a path. `dullness` is the pole of a low-pass filter on the direct sound.

        The reverberation is that of the path's middle. While the head turns, some `reflections` stay in the room.
        """
        rng = self._rng
        low_pass = np.array([1 - dullness], np.float32), np.array([1, -dullness], np.float32)
        middle = float(path[len(path) // 2])
        impulse = room.reverberation(middle, rng)
        if room.decay:  # the tilt leaves the level at 1 kHz as it is
            tilt = self._reverberation_tilt
            impulse = synthesis.equalise(impulse, rng, 1.5, tilt) * np.float32(10 ** (-tilt / 20))
        if not np.ptp(path):
            impulse[:, :TAPS] += signal.lfilter(*low_pass, room.head.at(middle))
            return convolve(sound, impulse)
        heard = room.head.spatialize(signal.lfilter(*low_pass, sound), path)
        count = reflections * bool(self._turns_far and room.decay)
        gain = np.float32(np.sqrt(0.15 * 10 ** (-room.direct_to_reverberant / 10)))
        for _ in range(count):
            delayed = np.pad(sound, (int(rng.uniform(0.003, 0.03) * RATE), 0))[: len(sound)]
            heard += gain * room.head.spatialize(delayed, rng.uniform(-180, 180) + self._turning)
        return heard + convolve(sound, impulse * np.float32(np.sqrt(1 - 0.15 * count)))


def _from_above(heard: Floats, rng: np.random.Generator) -> Floats:
    """Imitate a talker who stands higher, since the heads were measured only at the height of the ears.

    The delay between the ears is that of the lateral angle at any height. But the pinna, or a device's body, colours
    each microphone's high frequencies in another way.
    """
    highs = signal.sosfilt(signal.butter(2, 2500, "highpass", fs=RATE, output="sos"), heard).astype(np.float32)
    return heard + np.array([synthesis.equalise(channel, rng, 3) - channel for channel in highs])


def _head_turns(length: int, motion: float, rng: np.random.Generator) -> Floats:
    """Draw the degrees by which a head has turned at each sample: quickly, slowly, in a slight sway, or not at all."""
    kind = rng.random() / motion
    if kind < 0.24:
        yaw = quick_turns(length, rng)
        return (yaw - yaw[0]).astype(np.float32)
    if kind < 0.28:
        return _movement(length, rng)
    return 1.5 * synthesis.wander(rng, length, 1.5) if kind < 0.35 else np.zeros(length, np.float32)


def _conversation(hops: int, sources: Sources, odds: Odds, rng: np.random.Generator) -> tuple[Floats, np.ndarray]:
    """Each talker's dry sound (talkers, samples), and the hops (talkers, hops) in which they speak."""
    talkers = rng.choice(4, p=odds.talkers)
    dry = np.zeros((talkers, hops * HOP), np.float32)
    spoken = np.zeros((talkers, hops), bool)
    gains = 10 ** (rng.normal(0, 2.5, talkers) / 20)
    overlap = rng.random() < odds.overlap
    # The talkers of a group take turns. For overlapping speech, each talker is a group of their own.
    for group in np.arange(talkers).reshape((-1, 1) if overlap else (1, -1)) if talkers else ():
        at = 0 if rng.random() < 0.55 else int(rng.uniform(0, min(0.6 * hops, 500)))
        talker = group[1 if odds.second_starts and len(group) > 1 else 0]
        while at < hops - 10:
            sound = at_level(sources.utterance(rng), LEVEL + rng.normal(0, 1.5)) * gains[talker]
            words = speaking(sound)
            start = max(int(words.argmax() - rng.choice([0, 1, 5, 20])), 0)
            turn_hops = int(rng.integers(40, odds.longest_turn_hops)) if len(group) > 1 else hops
            count = min(len(words) - start, hops - at, turn_hops)
            fade = np.minimum(np.minimum(np.arange(count * HOP), np.arange(count * HOP)[::-1]) / HOP, 1)
            dry[talker, at * HOP : (at + count) * HOP] += sound[start * HOP : (start + count) * HOP] * fade
            spoken[talker, at : at + count] |= words[start : start + count]
            pause = rng.choice([rng.uniform(1, 7), rng.uniform(0, 0.6), rng.uniform(-0.1, 0.1)], p=[0.15, 0.4, 0.45])
            at += max(count + int(pause * HOPS_PER_SECOND), 10)
            if len(group) > 1 and rng.random() < 0.9:
                talker = rng.choice(group[group != talker])
    return dry, spoken


def _draw_azimuth(rng: np.random.Generator, taken: list[float], apart: float, behind: float) -> float:
    """Draw an azimuth at least `apart` degrees from those in `taken`, and append it to that list.

    With probability `behind`, its mirror image behind the head is returned.
    """
    while True:
        azimuth = RESOLUTION * float(np.clip(rng.integers(-37, 38), -36, 36))
        if all(abs(azimuth - other) >= apart for other in taken):
            taken.append(azimuth)
            return 180 - azimuth if rng.random() < behind else azimuth


def _movement(length: int, rng: np.random.Generator) -> Floats:
    """Degrees turned by each sample: stretches of walking pace, quick turns and standing still."""
    spans = rng.uniform(0.5, 4, length // (RATE // 2) + 1)
    turns = np.clip(rng.choice([0, 1, 1, 1, 3], len(spans)) * rng.uniform(-50, 50, len(spans)) * spans, -110, 110)
    angles = 70 * np.sin(np.cumsum(np.r_[0, turns]) / 70)
    return np.interp(np.arange(length), np.cumsum(np.r_[0, spans]) * RATE, angles).astype(np.float32)


def _masker_envelope(length: int, rng: np.random.Generator) -> Floats:
    """A masker's gain: mostly 1 throughout, at times starting late or stopping early."""
    start = rng.uniform(0, 0.7 * length) if rng.random() < 0.2 else -RATE
    stop = rng.uniform(max(start, 0) + 0.2 * length, length) if rng.random() < 0.12 else 2 * length
    samples = np.arange(length, dtype=np.float32)
    return np.clip(np.minimum(samples - start, stop - samples) / rng.uniform(50, 3000), 0, 1)
