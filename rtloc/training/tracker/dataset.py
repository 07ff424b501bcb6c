"""The tracker's training data: dynamic scenes with their features and labels, laid end to end in parallel streams."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import signal

from rtloc.dsp.stft import band_power_of
from rtloc.frontend.frontend import FrontEnd
from rtloc.grid import HOPS_PER_SECOND, MAX_TALKERS, Floats
from rtloc.jit.compile import new_state
from rtloc.localization.tracker import features
from rtloc.model.model import Model
from rtloc.scenes.corpus import BRIDGE, bridged, hop_power, hops_since
from rtloc.scenes.dynamic import DynamicScene, draw_dynamic_scene
from rtloc.scenes.heads import Head
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.training.sounds import Sounds
from rtloc.training.workers import SceneWorkers

STREAMS = 16
SPAN = 160  # hops that a step back-propagates through; the state carries on into the next step
ROUND = 150  # steps in a round; each round brings in new scenes
REUSE = 4  # each scene is used in this many rounds
WITHOUT_NMF = 0.1  # share of scenes without the NMF input, so that its worth can be measured afterwards
_SCENE_SPANS = (2, 4, 12)  # the possible lengths of a scene, in spans
_SCENE_SPAN_ODDS = (0.66, 0.28, 0.06)
_PRESENT_HOPS = 45  # a talker counts as present for this long after a word
_NEWCOMER_HOPS = 20  # a new main talker counts as a newcomer for this long
_NEWCOMER_WEIGHT = 3.0  # the extra weight of those hops in the loss

type Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class HeadCondition:
    """Some heads, and the model whose per-band network analyses them. A calibrated model gives sharper posteriors."""

    heads: Sequence[Head]
    model: Model
    odds: float


def main_talker(scene: DynamicScene) -> np.ndarray:
    """Label each hop with the talker who has recently been the clearest, or -1 before the first word.

    A newcomer takes over as soon as they are the louder. If two talkers keep talking, one takes over only when the
    other has paused or is 6 dB weaker, so the label does not flicker.
    """
    main = np.full(scene.speaking.shape[1], -1)
    if len(scene.dry) < 2:
        return np.where(scene.speaking.any(axis=0).cumsum() > 0, 0, main)
    power = np.stack([hop_power(sound) for sound in scene.dry])
    now, recent = (signal.lfilter([alpha], [1, alpha - 1], power) for alpha in (0.5, 0.015))
    silent = np.stack([hops_since(words) for words in scene.speaking])
    entering = scene.speaking & (np.pad(silent, ((0, 0), (1, 0)), constant_values=np.inf)[:, :-1] > 60)
    since_entry = np.stack([hops_since(entries) for entries in entering])
    current = -1
    for hop, candidate in np.argwhere(scene.speaking.T).tolist():
        if candidate != current:
            is_newcomer = since_entry[candidate, hop] < min(50, since_entry[current, hop])
            is_louder = now[candidate, hop] > now[current, hop]
            is_much_louder = recent[candidate, hop] > 4 * recent[current, hop]
            if current < 0 or (is_newcomer and is_louder) or silent[current, hop] > 40 or is_much_louder:
                main[hop:] = current = candidate
    return main


def _labels(scene: DynamicScene) -> Example:
    hops = scene.speaking.shape[1]
    main = main_talker(scene)
    present = np.full((hops, MAX_TALKERS), np.nan, np.float32)
    silent = np.full(hops, np.inf)
    azimuth = np.full(hops, np.nan, np.float32)
    talking = np.full_like(present, np.nan)  # unlike `present`, it ends with the last word
    for talker, words in enumerate(scene.speaking):
        since = hops_since(words)
        silent = np.minimum(silent, since)
        last_azimuth = scene.azimuths[talker, np.maximum(np.arange(hops) - since, 0).astype(int)]  # held in pauses
        present[since <= _PRESENT_HOPS, talker] = last_azimuth[since <= _PRESENT_HOPS]
        in_speech = bridged(words)
        talking[in_speech, talker] = last_azimuth[in_speech]
        azimuth[main == talker] = last_azimuth[main == talker]
    speech, background = (band_power_of(sound) for sound in (scene.voices.sum(axis=0), scene.background))
    mask = speech / (speech + background + 1e-9)
    active = (silent <= BRIDGE).astype(np.float32)
    # A newcomer's first hops are few, so they count for more, or the tracker would learn to be slow.
    newcomer = (hops_since(np.diff(main, prepend=-1) != 0) < _NEWCOMER_HOPS) & (np.isfinite(talking).sum(axis=1) < 2)
    weight = np.where(main < 0, 0.1, 0.25 + 0.75 * active + _NEWCOMER_WEIGHT * newcomer).astype(np.float32)
    return {
        "azimuth": azimuth,
        "talking": talking,
        "present": present,
        "active": active,
        "mask": mask,
        "weight": weight,
    }


def _inputs(model: Model, scene: DynamicScene, with_nmf: bool) -> Floats:
    """Compute the tracker's inputs for a scene, as the engine does. There is one row for each hop, in float16."""
    inputs = np.empty(len(scene.audio) * HOPS_PER_SECOND // scene.rate, features.INPUTS)
    state = new_state(features.STATE)
    done = 0
    for evidence in FrontEnd(model, scene.rate, check_channels=False).push(scene.audio):
        features.compute_features(state, evidence.hops, evidence.cues, evidence.posterior, inputs[done:])
        done += len(evidence.hops)
    inputs["per_band"][:, features.NMF_MASK] *= with_nmf
    return torch.from_numpy(inputs.view(np.float32).reshape(done, -1)).half().numpy()  # NumPy converts far more slowly


def _example(head_conditions: Sequence[HeadCondition], sounds: Sounds, seed: int, number: int) -> Example:
    rng = np.random.default_rng([seed, 3, number])
    spans = rng.choice(_SCENE_SPANS, p=_SCENE_SPAN_ODDS)
    condition = head_conditions[rng.choice(len(head_conditions), p=[each.odds for each in head_conditions])]
    room = SimulatedRoom.draw(condition.heads[int(rng.integers(len(condition.heads)))], rng, anechoic=0.15)
    scene = draw_dynamic_scene(room, spans * SPAN, sounds.utterance, sounds.masker, rng)
    return {"inputs": _inputs(condition.model, scene, rng.random() >= WITHOUT_NMF)} | _labels(scene)


class Batches:
    """Gives the batch of each step, as a function of the seed and the step alone."""

    def __init__(self, head_conditions: Sequence[HeadCondition], sounds: Sounds, seed: int, steps: int) -> None:
        self._seed = seed
        self._round_steps = min(ROUND, steps)
        mean_spans = np.dot(_SCENE_SPANS, _SCENE_SPAN_ODDS)
        self._new_scenes = math.ceil(STREAMS * self._round_steps / REUSE / mean_spans)  # in each round
        count = (math.ceil(steps / self._round_steps) + REUSE - 1) * self._new_scenes
        self._examples = SceneWorkers(partial(_example, head_conditions, sounds, seed), count, self._new_scenes)
        self._filled_round = -1
        self._streams: list[list[tuple[Example, int]]] = []

    def close(self) -> None:
        """Stop making scenes."""
        self._examples.close()

    def _fill_streams(self, number: int) -> None:
        """Shuffle one round's scenes, and lay them end to end in the streams."""
        first = number * self._new_scenes
        self._examples.discard_before(first)
        pool = [self._examples[each] for each in range(first, first + REUSE * self._new_scenes)]
        self._streams = [[] for _ in range(STREAMS)]
        self._filled_round = number
        order = np.random.default_rng([self._seed, 4, number]).permutation(len(pool))
        for index in itertools.cycle(order):
            shortest = min(self._streams, key=len)
            if len(shortest) >= self._round_steps:
                break
            shortest += [(pool[index], start) for start in range(0, len(pool[index]["active"]), SPAN)]

    def batch(self, step: int) -> tuple[Example, np.ndarray]:
        """Return the inputs and labels, each (span, streams, ...), and which streams start a new scene."""
        number, place = divmod(step, self._round_steps)
        if number != self._filled_round:
            self._fill_streams(number)
        parts = [stream[place] for stream in self._streams]
        batch = {name: np.stack([example[name][at : at + SPAN] for example, at in parts], 1) for name in parts[0][0]}
        return batch, np.array([at == 0 for _, at in parts])
