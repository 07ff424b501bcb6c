"""Separation scored by SDR: in a protocol's rooms, and against T60 and angle as in Alinaghi et al. (2011)."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

from rtloc.errors import RtlocError
from rtloc.evaluation.quality import mean_of, sdr
from rtloc.evaluation.runner import Row, Workers, run, write_csv
from rtloc.grid import RATE, Floats
from rtloc.model.model import Model, ModelLike
from rtloc.plots.separation import plot_separation
from rtloc.scenes.conversations import ANGLES, Conversation, converse
from rtloc.scenes.protocol import Protocol, room_at
from rtloc.scenes.shoebox import Shoebox
from rtloc.separation.mixture import MODES
from rtloc.separation.separator import METHODS, Plan, separate

type Function = Callable[[Floats, int, int], Floats]
"""A separator: from audio (frames, 2), its sample rate and the number of talkers to sources (talkers, frames, 2)."""

T60S = (0.16, 0.25, 0.35, 0.45, 0.55)
# A name is the method, then the mode, with G for the garbage source.
SYSTEMS: dict[str, dict[str, Any]] = {
    f"{method} {mode}{'G' * garbage}": {"method": method, "mode": mode, "garbage": garbage}
    for (mode, garbage), method in product(product(MODES, (False, True)), METHODS[:0:-1])
    if (mode, garbage) != ("00", True)
} | {"refined": {}}


def score(images: Floats, sources: Floats) -> float:
    """Compute the talkers' mean SDR, after pairing each talker with the source that is most like them."""
    likeness = np.tensordot(images, sources, ((1, 2), (1, 2))) / (np.linalg.norm(sources, axis=(1, 2)) + 1e-20)
    pairs = zip(*optimize.linear_sum_assignment(likeness, maximize=True), strict=True)
    return float(np.mean([sdr(images[talker], sources[source]) for talker, source in pairs]))


@dataclass(frozen=True)
class Mixtures:
    """Numbered mixtures that cycle through rooms and angles. With `shoebox`, they are in the paper's room instead."""

    protocol: Protocol
    talkers: int = 2
    shoebox: bool = False

    def __call__(self, number: int) -> tuple[Row, Conversation]:
        rng = np.random.default_rng([self.protocol.seed, 10, number])
        rooms = T60S if self.shoebox else list(self.protocol.places)
        turn, place = divmod(number, len(rooms))
        name = rooms[place]
        angle = ANGLES[turn % len(ANGLES)]
        room = Shoebox(name) if isinstance(name, float) else room_at(self.protocol.places[str(name)], rng)
        side = -1 if self.shoebox else rng.choice([-1, 1])
        # A third talker is on the other side, and a fourth is in the widest gap on the second talker's side.
        angles = [0, side * angle, -side * rng.choice(ANGLES), side * (angle + 40 if angle < 50 else angle / 2)]
        return {"room": name, "angle": angle}, converse(self.protocol.speech, room, angles[: self.talkers], rng)


@dataclass(frozen=True)
class _Job:
    mixtures: Mixtures
    model: Model
    systems: Sequence[str]
    separators: Mapping[str, Function]

    def __call__(self, number: int) -> Row:
        row, conversation = self.mixtures(number)
        audio = conversation.audio
        count = self.mixtures.talkers
        results = {name: function(audio.copy(), RATE, count) for name, function in self.separators.items()}
        disabled_before = logging.root.manager.disable
        logging.disable(logging.WARNING)  # a direction that is not found shows in the score
        try:
            for name in self.systems:
                sources = separate(audio, RATE, count, model=self.model, check_channels=False, **SYSTEMS[name]).sources
                results[name] = sources
        finally:
            logging.disable(disabled_before)
        return row | {name: round(score(conversation.images, sources), 3) for name, sources in results.items()}


def _summarise(rows: Sequence[Row], systems: Sequence[str]) -> list[Row]:
    rooms, angles = (list(dict.fromkeys(row[key] for row in rows)) for key in ("room", "angle"))
    sets = {
        (room, angle): [r for r in rows if room in ("all", r["room"]) and angle in ("all", r["angle"])]
        for room in ["all", *rooms]
        for angle in ["all", *angles]
    }
    if "anechoic" in rooms:
        sets["reverberant", "all"] = [row for row in rows if row["room"] != "anechoic"]
    return [
        {"system": system, "room": room, "angle": angle, "scenes": len(among)}
        | mean_of("sdr", (r[system] for r in among))
        for system in systems
        for (room, angle), among in sets.items()
        if among
    ]


def claims(rows: Sequence[Row]) -> list[Row]:
    """Test the paper's claims, for each mode that ran both with and without mixing vectors.

    A row gives the SDR that the mixing vectors add, in dB. In the shoebox, it also gives how that grows with T60.
    """
    table = []
    for name in [name for name in rows[0] if name.startswith("binaural ")]:
        if (both := name.replace("binaural", "binaural+bss")) in rows[0]:
            gains = np.array([row[both] - row[name] for row in rows])
            table.append({"mode": name.split()[1], "scenes": len(rows)} | mean_of("gain", gains))
            t60s = np.array([row["room"] for row in rows])
            if t60s.dtype.kind == "f" and np.ptp(t60s):  # the least-squares slope is a mean over the scenes
                table[-1] |= mean_of("per_100_ms", 0.1 * (t60s - t60s.mean()) * (gains - gains.mean()) / t60s.var())
    return table


def evaluate_separation(
    mixtures: Mixtures,
    output: str | os.PathLike[str],
    scenes: int = 200,
    model: ModelLike = None,
    methods: Sequence[str] | None = None,
    separators: Mapping[str, Function] | None = None,
    workers: Workers | None = None,
) -> tuple[list[Row], list[Row]]:
    """Score rtloc's `methods` and your own `separators`. Returns the rows of summary.csv and of claims.csv.

    In `methods`, a method's name selects all of its modes, and a name such as "binaural+bss 11G" selects one. None
    selects everything.
    """
    loaded = Model.load(model)
    separators = dict(separators or {})
    folder = Path(output)
    wanted = METHODS if methods is None else methods
    if unknown := set(wanted) - {*SYSTEMS, *METHODS}:
        raise RtlocError(f"there is no separation method {min(unknown)!r}. Choose from: {', '.join(SYSTEMS)}")
    systems = [name for name in SYSTEMS if name in wanted or name.split()[0] in wanted]
    for name in systems:
        Plan(mixtures.talkers, name.split()[0], "omega", True, loaded)  # raises now if the method cannot run
    if taken := set(separators) & {*SYSTEMS, "scene", "room", "angle"}:
        raise RtlocError(f"the name {min(taken)!r} is taken. Call your separator something else")
    identity = mixtures.protocol.identity | {"measure": "separation", "model": loaded.identity}
    identity |= {"systems": [*systems, *separators], "talkers": mixtures.talkers, "shoebox": mixtures.shoebox}
    rows = run(_Job(mixtures, loaded, systems, separators), identity, scenes, folder, workers or Workers())
    summary = _summarise(rows, [*systems, *separators])
    found = claims(rows)
    write_csv(summary, folder / "summary.csv")
    if found:
        write_csv(found, folder / "claims.csv")
    plot_separation(summary, "T60 (s)" if mixtures.shoebox else "room", folder)
    return summary, found
