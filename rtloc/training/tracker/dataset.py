"""The tracker's training data: scenes heard through the engine, with labels, dealt into parallel streams."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from scipy import signal

from rtloc.dsp.stft import magnitudes_of
from rtloc.frontend.frontend import FrontEnd
from rtloc.grid import HOPS_PER_SECOND, MAX_TALKERS, Floats
from rtloc.jit.compile import new_state
from rtloc.localization.tracker import features
from rtloc.model.model import Model
from rtloc.scenes.corpus import BRIDGE, bridged, hop_power, hops_since
from rtloc.scenes.heads import Head
from rtloc.scenes.life import Life, draw_life
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.training.sounds import Sounds

STREAMS = 16
SPAN = 160  # hops that a step back-propagates through; the state carries on into the next step
ROUND = 150  # steps between deliveries of new scenes
REUSE = 4  # rounds that a scene serves in
WITHOUT_NMF = 0.1  # share of scenes without the NMF input, so that its worth can be measured afterwards
_PRESENT = 45  # hops after a word for which its talker still counts as there
_FIRST_HOPS, _URGENCY = 20, 3.0

Lesson = dict[str, np.ndarray]


@dataclass(frozen=True)
class HeadCondition:
    """Heads, and the per-band networks that they are heard through. Calibrated ones give sharper posteriors."""

    heads: Sequence[Head]
    model: Model
    odds: float


def main_talker(life: Life) -> np.ndarray:
    """For each hop, who has been heard most clearly of late; -1 before the first word.

    A newcomer takes over as soon as they are the louder. Of two who talk on, one takes over only when the other has
    paused or is 6 dB weaker, so the label does not flicker.
    """
    main = np.full(life.speaking.shape[1], -1)
    if len(life.dry) < 2:
        return np.where(life.speaking.any(axis=0).cumsum() > 0, 0, main)
    power = np.stack([hop_power(sound) for sound in life.dry])
    now, lately = (signal.lfilter([rate], [1, rate - 1], power) for rate in (0.5, 0.015))
    silent = np.stack([hops_since(words) for words in life.speaking])
    entering = life.speaking & (np.pad(silent, ((0, 0), (1, 0)), constant_values=np.inf)[:, :-1] > 60)
    new = np.stack([hops_since(entries) for entries in entering])
    holder = -1
    for hop, rival in np.argwhere(life.speaking.T).tolist():
        if rival != holder:
            newcomer = new[rival, hop] < min(50, new[holder, hop]) and now[rival, hop] > now[holder, hop]
            if holder < 0 or newcomer or silent[holder, hop] > 40 or lately[rival, hop] > 4 * lately[holder, hop]:
                main[hop:] = holder = rival
    return main


def _labels(life: Life) -> Lesson:
    hops = life.speaking.shape[1]
    main = main_talker(life)
    present, silent = np.full((hops, MAX_TALKERS), np.nan, np.float32), np.full(hops, np.inf)
    azimuth = np.full(hops, np.nan, np.float32)
    talking = np.full_like(present, np.nan)  # unlike `present`, it ends with the last word
    for talker, words in enumerate(life.speaking):
        since = hops_since(words)
        silent = np.minimum(silent, since)
        heard_at = life.azimuths[talker, np.maximum(np.arange(hops) - since, 0).astype(int)]  # held in pauses
        present[since <= _PRESENT, talker] = heard_at[since <= _PRESENT]
        talking[bridged(words), talker] = heard_at[bridged(words)]
        azimuth[main == talker] = heard_at[main == talker]
    speech, rest = (np.square(magnitudes_of(sound)).sum(axis=1) for sound in (life.voices.sum(axis=0), life.rest))
    mask = speech / (speech + rest + 1e-9)
    active = (silent <= BRIDGE).astype(np.float32)
    # A newcomer's first hops are few, so they count for more, or the tracker would learn to be slow.
    newcomer = (hops_since(np.diff(main, prepend=-1) != 0) < _FIRST_HOPS) & ((talking == talking).sum(axis=1) < 2)
    weight = np.where(main < 0, 0.1, 0.25 + 0.75 * active + _URGENCY * newcomer).astype(np.float32)
    return {
        "azimuth": azimuth,
        "talking": talking,
        "present": present,
        "active": active,
        "mask": mask,
        "weight": weight,
    }


def _inputs(model: Model, life: Life, with_nmf: bool) -> Floats:
    """What the engine gives the tracker for a scene: a row a hop, in half precision."""
    inputs = np.empty(len(life.audio) * HOPS_PER_SECOND // life.rate, features.INPUTS)
    state, done = new_state(features.STATE), 0
    for evidence in FrontEnd(model, life.rate, check_channels=False).push(life.audio):
        features.describe(state, evidence.frames, evidence.cues, evidence.posterior, inputs[done:])
        done += len(evidence.frames)
    inputs["per_band"][:, features.TARGET_SHARE] *= with_nmf
    return torch.from_numpy(inputs.view(np.float32).reshape(done, -1)).half().numpy()  # NumPy converts far more slowly


class Lessons:
    """The batch of each step, as a function of the seed and the step alone. A thread prepares the next round."""

    def __init__(self, head_conditions: Sequence[HeadCondition], sounds: Sounds, seed: int, steps: int) -> None:
        self._head_conditions, self._sounds, self._seed, self._steps = head_conditions, sounds, seed, steps
        self._round = min(ROUND, steps)
        self._worker = ThreadPoolExecutor(1)
        self._deliveries: dict[int, Future[list[Lesson]]] = {}
        self._dealt = -1
        self._streams: list[list[tuple[Lesson, int]]] = []
        self._closed = False

    def close(self) -> None:
        """Stop preparing scenes."""
        self._closed = True
        self._worker.shutdown(cancel_futures=True)

    def _deliver(self, number: int) -> list[Lesson]:
        lessons: list[Lesson] = []
        spans = 0
        while spans < STREAMS * self._round / REUSE and not self._closed:
            rng = np.random.default_rng([self._seed, 3, number, len(lessons)])
            count = rng.choice([2, 4, 12], p=[0.66, 0.28, 0.06])
            head_condition = self._head_conditions[
                rng.choice(len(self._head_conditions), p=[each.odds for each in self._head_conditions])
            ]
            room = SimulatedRoom.draw(
                head_condition.heads[int(rng.integers(len(head_condition.heads)))], rng, anechoic=0.15
            )
            life = draw_life(room, count * SPAN, self._sounds.utterance, self._sounds.masker, rng)
            lessons.append({"inputs": _inputs(head_condition.model, life, rng.random() >= WITHOUT_NMF)} | _labels(life))
            spans += count
        return lessons

    def _deal(self, number: int) -> None:
        ahead = (number + 1) * self._round < self._steps
        self._deliveries = {
            n: self._deliveries.get(n) or self._worker.submit(self._deliver, n)
            for n in range(number, number + REUSE + ahead)
        }
        pool = [lesson for n in range(number, number + REUSE) for lesson in self._deliveries[n].result()]
        self._streams, self._dealt = [[] for _ in range(STREAMS)], number
        order = np.random.default_rng([self._seed, 4, number]).permutation(len(pool))
        for index in np.tile(order, STREAMS):
            shortest = min(self._streams, key=len)
            if len(shortest) >= self._round:
                break
            shortest += [(pool[index], start) for start in range(0, len(pool[index]["active"]), SPAN)]

    def batch(self, step: int) -> tuple[Lesson, np.ndarray]:
        """Inputs and labels, each (span, streams, ...), and which streams start a new scene."""
        number, place = divmod(step, self._round)
        if number != self._dealt:
            self._deal(number)
        parts = [stream[place] for stream in self._streams]
        batch = {name: np.stack([lesson[name][at : at + SPAN] for lesson, at in parts], 1) for name in parts[0][0]}
        return batch, np.array([at == 0 for _, at in parts])
