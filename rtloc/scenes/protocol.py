"""The paper's protocol: one sentence and one masker, from random directions, at a set A-weighted ratio."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import RATE, Floats, wrap
from rtloc.io.digest import describe_files, digest
from rtloc.scenes import synthesis
from rtloc.scenes.arrays import ArrayRooms
from rtloc.scenes.corpus import AUDIO, SOFA, bridged, by_subfolder, check_sound, excerpt, find, read_sound, speaking
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import MIN_SEPARATION, MeasuredRoom, Room, SimulatedRoom, convolve

RATIOS = (-15, -10, -5, 0, 5, 10, 15)  # dBA of talker over masker, at the ears
MAX_RATIO = 60
LEVEL = -35.0  # dBA of a talker
LONGEST_SENTENCE = 20 * RATE
# Categories of maskers/train that training leaves out, to measure how the tracker handles sounds that are new to it.
LEFT_OUT = ("chainsaw", "clock_alarm", "coughing", "rain", "sheep", "solo_brass")

type Speech = Sequence[Path] | Callable[[np.random.Generator, int], Floats]
type MaskerKind = Speech
"""Files, or a function that makes a sound of a given length."""
type Place = MeasuredRoom | ArrayRooms | Sequence[Head]
"""A measured room; rooms around an array; or heads, of which each scene draws one, with a new room around it."""

MADE_MASKERS: dict[str, MaskerKind] = {"steady": synthesis.coloured_noise, "modulated": synthesis.modulated_noise}


@dataclass(frozen=True)
class Scene:
    """One sentence and one masker. `target` and `masker` are (2, samples) at 16 kHz, as the ears hear them."""

    target: Floats
    masker: Floats
    dry: Floats
    """(samples,) the sentence itself."""
    facts: dict[str, str | float]
    """What was drawn: the columns of a scene's row."""

    @property
    def audio(self) -> Floats:
        """The mixture (frames, 2)."""
        return (self.target + self.masker).T

    @property
    def azimuth(self) -> float:
        """The talker's azimuth."""
        return float(self.facts["azimuth"])

    @property
    def clearly_talking(self) -> np.ndarray:
        """For each hop, whether the talker is speaking at an SNR of 0 dB or more."""
        return bridged(speaking(self.dry)) & (float(self.facts["ratio"]) >= 0)


def describe_sounds(source: Speech) -> str:
    """Describe a source of sounds by its function's name, or by a digest of its files."""
    return getattr(source, "__name__", "function") if callable(source) else describe_files(source)


def draw_sound(source: Speech, length: int | None, rng: np.random.Generator) -> tuple[Floats, str]:
    """Draw a whole sentence, or `length` samples of a masker. Returns the sound and the name of its file."""
    if callable(source):
        return source(rng, length or 3 * RATE), "synthesized"
    path = source[int(rng.integers(len(source)))]
    sound = read_sound(path)
    return excerpt(sound, length, rng) if length else sound[:LONGEST_SENTENCE], path.name


def draw_talk(speech: Speech, length: int, rng: np.random.Generator) -> Floats:
    """Draw `length` samples of one sentence after another, each at a talker's level."""
    dry = np.zeros(0, np.float32)
    while len(dry) < length:
        dry = np.r_[dry, at_level(draw_sound(speech, None, rng)[0], LEVEL)]
    return dry[:length]


def draw_apart(azimuths: Floats, others: Sequence[float], apart: float, rng: np.random.Generator) -> float:
    """One of `azimuths` at least `apart` degrees from the `others`, or else the farthest from them."""
    distance = np.abs(wrap(azimuths[:, None] - np.asarray(others))).min(axis=1, initial=np.inf)
    return float(rng.choice(azimuths[distance >= min(apart, distance.max())]))


def room_at(where: Place, rng: np.random.Generator) -> Room:
    """Return the measured room, or draw a new one around the array or around one of the heads."""
    if isinstance(where, ArrayRooms):
        return where.draw(rng)
    return where if isinstance(where, MeasuredRoom) else SimulatedRoom.draw(where[int(rng.integers(len(where)))], rng)


def _digest_of(where: Place) -> str:
    if isinstance(where, ArrayRooms):
        return where.identity
    return digest(*(each.impulses.tobytes() for each in ([where] if isinstance(where, MeasuredRoom) else where)))


def place(sound: Floats, room: Room, azimuth: float, level: float, rng: np.random.Generator) -> Floats:
    """What the ears (2, samples) hear of a sound, at `level` dB relative to a talker."""
    return at_level(convolve(sound, room.impulse(azimuth, rng)), LEVEL + level)


@dataclass(frozen=True)
class Protocol:
    """A numbered series of scenes. Each scene is the same on every machine, in whatever order they are mixed.

    Masker kinds, ratios and places take turns, so each has an equal share of every `cycle` scenes.
    """

    speech: Speech
    maskers: Mapping[str, MaskerKind]
    places: Mapping[str, Place]
    ratios: Sequence[float] = field(default=RATIOS)
    seed: int = 0

    def __post_init__(self) -> None:
        parts = {"speech": self.speech, "maskers": self.maskers, "rooms": self.places, "ratios": len(self.ratios)}
        if empty := [name for name, part in parts.items() if not part]:
            raise RtlocError(f"the protocol has no {' and no '.join(empty)}. Give at least one")
        if not all(abs(ratio) <= MAX_RATIO for ratio in self.ratios):
            raise RtlocError(f"ratios must be from -{MAX_RATIO} to {MAX_RATIO} dB, not {list(self.ratios)}")

    @property
    def cycle(self) -> int:
        """The number of combinations of masker kind, ratio and place."""
        return len(self.maskers) * len(self.ratios) * len(self.places)

    @property
    def identity(self) -> dict[str, object]:
        """A summary of everything that the scenes depend on."""
        places = {name: _digest_of(where) for name, where in self.places.items()}
        maskers = {kind: describe_sounds(source) for kind, source in self.maskers.items()}
        return {
            "speech": describe_sounds(self.speech),
            "maskers": maskers,
            "rooms": places,
            "ratios": list(self.ratios),
            "seed": self.seed,
        }

    def setting(self, number: int, stream: int = 0) -> tuple[np.random.Generator, str, float, str, Room]:
        """A scene's random generator, masker kind, ratio, and its place's name and room."""
        rng = np.random.default_rng([self.seed, stream, number])
        rest, kind = divmod(number, len(self.maskers))
        rest, ratio = divmod(rest, len(self.ratios))
        name, where = list(self.places.items())[rest % len(self.places)]
        return rng, list(self.maskers)[kind], self.ratios[ratio], name, room_at(where, rng)

    def scene(self, number: int, apart: float = MIN_SEPARATION) -> Scene:
        """Mix one scene, with the masker at least `apart` degrees from the talker."""
        rng, kind, ratio, name, room = self.setting(number)
        dry, speech_file = draw_sound(self.speech, None, rng)
        noise, masker_file = draw_sound(self.maskers[kind], len(dry), rng)
        azimuth = float(rng.choice(room.azimuths))
        masker_azimuth = draw_apart(room.azimuths, [azimuth], apart, rng)
        facts: dict[str, str | float] = {"room": name, "masker": kind, "ratio": ratio, "azimuth": azimuth}
        facts |= {"masker_azimuth": masker_azimuth, "speech_file": speech_file, "masker_file": masker_file}
        return Scene(place(dry, room, azimuth, 0, rng), place(noise, room, masker_azimuth, -ratio, rng), dry, facts)


def sounds_in(folder: Path) -> list[Path]:
    """A folder's audio files, each checked."""
    paths = find(folder.absolute(), AUDIO)
    for path in paths:
        check_sound(path)
    return paths


def rooms_in(folder: Path) -> dict[str, Place]:
    """A folder's measured rooms, by their path in it."""
    names = {path: path.relative_to(folder if folder.is_dir() else folder.parent) for path in find(folder, SOFA)}
    return {name.with_suffix("").as_posix(): MeasuredRoom.read(path) for path, name in names.items()}


def heads_in(folder: Path) -> list[Head]:
    """A folder's heads."""
    return [Head.read(path) for path in find(folder, SOFA)]


def standard_maskers(data: Path, split: str) -> dict[str, MaskerKind]:
    """Return the natural sounds, with the ICRA-like noises for the test set, or synthesized noises for other sets."""
    natural: dict[str, MaskerKind] = {"natural": sounds_in(data / "maskers" / split)}
    if split != "test":
        return natural | MADE_MASKERS
    icra = data / "maskers" / "icra-like"
    kinds = by_subfolder(icra) if icra.is_dir() else {}
    return natural | {f"{kind}-like": sounds_in(icra / kind) for kind in kinds}


def left_out_maskers(data: Path) -> dict[str, MaskerKind]:
    """The categories that training leaves out, as far as the data folder has them."""
    folders = {name: data / "maskers" / "train" / name for name in LEFT_OUT}
    return {name: sounds_in(folder) for name, folder in folders.items() if folder.is_dir()}


def standard_places(data: Path, split: str) -> dict[str, Place]:
    """Return the measured rooms of a set.

    The validation set's rooms have few directions, so simulated rooms around that set's heads are added to them.
    """
    rooms = rooms_in(data / "rooms" / split)
    if split == "test":
        return rooms
    heads = heads_in(data / "heads" / split)
    return rooms | {f"simulated_{part + 1}": heads[part::4] for part in range(min(4, len(heads)))}


def standard(data: Path, split: str, seed: int = 0) -> Protocol:
    """The protocol on a data folder's "test" or "val" set."""
    speech = sounds_in(data / "speech" / split)
    return Protocol(speech, standard_maskers(data, split), standard_places(data, split), seed=seed)
