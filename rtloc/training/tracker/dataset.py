"""The tracker's training data: dynamic scenes with their features and labels, laid end to end in parallel streams.

Each scene is used once. With about four uses the network overfits, and is overconfident on new scenes.
"""

from collections.abc import Sequence
from dataclasses import replace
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
from rtloc.training.conditions import HeadCondition
from rtloc.training.device import to_device
from rtloc.training.sounds import Sounds
from rtloc.training.tracker.labels import labels_of
from rtloc.training.workers import SceneWorkers

SPAN = 100  # hops that a step back-propagates through; the state carries on into the next step
ROUND = 40  # every so many steps, all streams start a new scene, so that training can resume there
WITHOUT_NMF = 0.1  # share of scenes without the NMF input, so that its worth can be measured afterwards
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


def _example(
    conditions: Sequence[HeadCondition], sounds: Sounds, seed: Seed, spans: Sequence[int], number: int
) -> tuple[Floats, Floats]:
    rng = np.random.default_rng([*seed, 3, number])
    odds = np.array([each.odds for each in conditions])
    condition = conditions[rng.choice(len(conditions), p=odds / odds.sum())]
    head = condition.heads[int(rng.integers(len(condition.heads)))]
    room = SimulatedRoom.draw(head, rng, anechoic=0.15, harsh=0.25)
    if condition.microphones and room.direct_to_reverberant > 1:  # a device is often farther from the talker than ears
        room = replace(room, direct_to_reverberant=rng.uniform(-6, 8))
    scene = draw_dynamic_scene(room, spans[number] * SPAN, sounds, rng)
    return _inputs(condition, scene, rng.random() >= WITHOUT_NMF), labels_of(scene)


def _schedule(seed: Seed, steps: int, streams: int) -> tuple[np.ndarray, list[int], list[int]]:
    """Lay scenes end to end in the streams, and number them in the order of their starts.

    Returns the scene (steps, streams) that each stream plays at each step, each scene's first step, and its spans.
    """
    rng = np.random.default_rng([*seed, 4])
    playing = np.full((steps, streams), -1)
    starts: list[int] = []
    spans: list[int] = []
    for step, stream in np.ndindex(playing.shape):
        if playing[step, stream] < 0:
            length = min(int(rng.choice(_SCENE_SPANS, p=_SCENE_SPAN_ODDS)), ROUND - step % ROUND, steps - step)
            playing[step : step + length, stream] = len(starts)
            starts.append(step)
            spans.append(length)
    return playing, starts, spans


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
        self._device = device
        self._playing, self._starts, spans = _schedule(seed, steps, streams)
        self._workers = SceneWorkers(partial(_example, conditions, sounds, seed, spans), len(spans), streams // 2)
        self._scenes: dict[int, tuple[Floats, Floats]] = {}  # those that are playing

    def close(self) -> None:
        """Stop making scenes."""
        self._workers.close()

    def batch(self, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the inputs and labels, each (span, streams, values), and which streams go on with the same scene."""
        numbers = self._playing[step].tolist()
        self._scenes = {number: self._scenes.get(number) or self._workers[number] for number in sorted(numbers)}
        self._workers.discard_before(max(numbers) + 1)
        offsets = [SPAN * (step - self._starts[number]) for number in numbers]
        cuts = [[part[at : at + SPAN] for part in self._scenes[n]] for n, at in zip(numbers, offsets, strict=True)]
        inputs, labels = (to_device(np.stack(parts, 1), self._device) for parts in zip(*cuts, strict=True))
        return inputs, labels, torch.tensor(offsets, device=self._device) > 0
