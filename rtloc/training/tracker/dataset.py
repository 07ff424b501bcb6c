"""The tracker's training data: dynamic scenes with their features and labels, laid end to end in parallel streams."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rtloc.frontend.array_frontend import ArrayFrontEnd
from rtloc.frontend.frontend import FrontEnd
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.jit.compile import new_state
from rtloc.localization.tracker import features
from rtloc.scenes.dynamic import DynamicScene, draw_dynamic_scene
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.training.sounds import Sounds
from rtloc.training.tracker.conditions import HeadCondition
from rtloc.training.tracker.labels import labels_of
from rtloc.training.workers import SceneWorkers

SPAN = 100  # hops that a step back-propagates through; the state carries on into the next step
ROUND = 40  # steps in a round; each round brings in new scenes
REUSE = 3  # each scene is used in this many rounds. Each round's scenes take 0.4 GB
WITHOUT_NMF = 0.1  # share of scenes without the NMF input, so that its worth can be measured afterwards
_HARSH_ROOMS = 0.25
_SCENE_SPANS = (3, 5, 8, 18)  # the possible lengths of a scene, in spans
_SCENE_SPAN_ODDS = (0.4, 0.3, 0.25, 0.05)

type Seed = tuple[int, int]
"""The training run's seed, and the number of a group of streams."""


def _inputs(condition: HeadCondition, scene: DynamicScene, with_nmf: bool) -> Floats:
    """Compute the tracker's inputs for a scene, as the engine does. There is one row for each hop, in float16."""
    model, microphones = condition.model, condition.microphones
    front_end = (
        ArrayFrontEnd(model, microphones, scene.rate, False) if microphones else FrontEnd(model, scene.rate, False)
    )
    inputs = np.empty(len(scene.audio) * HOPS_PER_SECOND // scene.rate, features.inputs_layout(front_end.directions))
    state = new_state(features.state_layout(front_end.directions))
    done = 0
    for evidence in front_end.push(scene.audio):
        features.compute_features(state, evidence.hops, evidence.cues, evidence.posterior, inputs[done:])
        done += len(evidence.hops)
    inputs["per_band"][:, features.NMF_MASK] *= with_nmf
    return torch.from_numpy(inputs.view(np.float32).reshape(done, -1)).half().numpy()  # NumPy converts far more slowly


def _example(conditions: Sequence[HeadCondition], sounds: Sounds, seed: Seed, number: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng([*seed, 3, number])
    spans = rng.choice(_SCENE_SPANS, p=_SCENE_SPAN_ODDS)
    odds = np.array([each.odds for each in conditions])
    condition = conditions[rng.choice(len(conditions), p=odds / odds.sum())]
    head = condition.heads[int(rng.integers(len(condition.heads)))]
    is_harsh = rng.random() < _HARSH_ROOMS
    room = SimulatedRoom.draw_harsh(head, rng) if is_harsh else SimulatedRoom.draw(head, rng, anechoic=0.15)
    scene = draw_dynamic_scene(room, spans * SPAN, sounds, rng)
    return _inputs(condition, scene, rng.random() >= WITHOUT_NMF), labels_of(scene)


class Batches:
    """Gives the batch of each step, as a function of the seed and the step alone. The `conditions` share one grid."""

    def __init__(
        self,
        conditions: Sequence[HeadCondition],
        sounds: Sounds,
        seed: Seed,
        steps: int,
        streams: int,
        device: torch.device,
    ) -> None:
        self._seed = seed
        self._device = device
        self._round_steps = min(ROUND, steps)
        mean_spans = np.dot(_SCENE_SPANS, _SCENE_SPAN_ODDS)
        self._new_scenes = math.ceil(streams * self._round_steps / REUSE / mean_spans)  # in each round
        count = (math.ceil(steps / self._round_steps) + REUSE - 1) * self._new_scenes
        self._workers = SceneWorkers(partial(_example, conditions, sounds, seed), count, self._new_scenes)
        self._pool: dict[int, list[tuple[Tensor, Tensor]]] = {}  # each scene's spans, on the device
        self._filled_round = -1
        self._streams: list[list[tuple[Tensor, Tensor, bool]]] = [[] for _ in range(streams)]

    def close(self) -> None:
        """Stop making scenes."""
        self._workers.close()

    def _fill_streams(self, number: int) -> None:
        """Shuffle a round's new scenes with those of the rounds before, and lay them end to end in the streams."""
        scenes = range(number * self._new_scenes, (number + REUSE) * self._new_scenes)
        for stream in self._streams:
            stream.clear()
        self._pool = {scene: spans for scene, spans in self._pool.items() if scene in scenes}
        for scene in scenes:
            if scene not in self._pool:
                inputs, labels = (torch.from_numpy(part).to(self._device).split(SPAN) for part in self._workers[scene])
                self._pool[scene] = list(zip(inputs, labels, strict=True))
                self._workers.discard_before(scene + 1)
        self._filled_round = number
        for scene in itertools.cycle(np.random.default_rng([*self._seed, 4, number]).permutation(scenes).tolist()):
            shortest = min(self._streams, key=len)
            if len(shortest) >= self._round_steps:
                break
            shortest += [(*span, index > 0) for index, span in enumerate(self._pool[scene])]

    def batch(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the inputs and labels, each (span, streams, values), and which streams go on with the same scene."""
        number, position = divmod(step, self._round_steps)
        if number != self._filled_round:
            self._fill_streams(number)
        inputs, labels, continues = zip(*(stream[position] for stream in self._streams), strict=True)
        return torch.stack(inputs, 1).float(), torch.stack(labels, 1), torch.tensor(continues, device=self._device)
