"""Training the hearing aid's network.

Its mask steers the beams, whose powers it then reads. So it learns in rounds, each on scenes that the network of the
round before has steered.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rtloc.aid import enhancer
from rtloc.aid.beam_steering import MASK
from rtloc.dsp.gammatone import CENTRES
from rtloc.io.output import new_file
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes.heads import Head
from rtloc.training.aid.dataset import Example, make_examples, smoothing
from rtloc.training.aid.network import AidNetwork
from rtloc.training.device import to_device, training_device
from rtloc.training.fitting import fit
from rtloc.training.sounds import Sounds

_SPAN = 160  # hops of an example
_BATCH = 12  # examples in a step
_ROUNDS = ((0.1, 0.1), (1.0, 0.9))  # shares of the scenes and of the steps
_SCENES_A_STEP = 0.33
_SEGMENT = 40  # hops over which envelopes are compared, as in STOI
_SPEECH_BANDS = slice(*np.searchsorted(CENTRES, [130, 4500]).tolist())
_SMOOTHING = torch.from_numpy(smoothing())


def _power(a: Tensor | float, b: Tensor | float, products: Tensor) -> Tensor:
    """Compute the power of `a` times the first beam plus `b` times the second, from `products` (hops, n, 3, bands)."""
    return a * a * products[:, :, 0] + b * b * products[:, :, 1] + 2 * a * b * products[:, :, 2]


def _envelope_correlation(power: Tensor, target: Tensor) -> Tensor:
    """Compute each example's mean correlation of the band envelopes with the target's, as STOI does."""
    envelopes = ((each[..., _SPEECH_BANDS].clamp(min=0) + 1e-7).sqrt() for each in (power, target))
    ours, true = (each.unflatten(0, (-1, _SEGMENT)) for each in envelopes)
    correlation = torch.nn.functional.cosine_similarity(ours - ours.mean(1, True), true - true.mean(1, True), 1, 1e-4)
    return (correlation.mean(2) * (true.square().mean((1, 3)) > 0.01)).mean(0)


def _loss(outputs: Tensor, labels: Tensor) -> Tensor:
    a, b = (outputs[:, :, :MASK] @ _SMOOTHING.to(outputs.device)).unbind(2)
    mixture, with_target, alone, mask = labels.split([3, 3, 3, 1], 2)
    first_target, second_target, target = with_target.unbind(2)
    natural = _power(1, 1, mixture)
    output = _power(a, b, mixture)
    error = (output - 2 * (a * first_target + b * second_target) + target).sum(0).clamp(min=0)
    error = error + 2e-3 * natural.sum(0).abs() + 0.01 * target.sum(0) + 1e-6
    gained = _envelope_correlation(output, target) - _envelope_correlation(natural, target)
    lost = _power(1 - a, 1 - b, alone).mean((0, 2)) / (_power(1, 1, alone).mean((0, 2)) + 0.05)
    return (
        error.sum(1).log().mean()
        + 0.5 * error.log().mean()
        - (8 * gained + 20 * gained.clamp(max=0.02)).mean()  # making a scene worse outweighs making another better
        + (lost + 12 * lost.clamp(max=1).square()).mean()  # and cancelling a talker outweighs leaving some noise
        + 2 * torch.nn.functional.binary_cross_entropy(outputs[:, :, MASK], mask[:, :, 0])
    )


def _loss_at(network: AidNetwork, examples: Sequence[Example], seed: Sequence[int], step: int) -> Tensor:
    rng = np.random.default_rng([*seed, step])
    starts = rng.integers(len(examples[0][0]) - _SPAN, size=_BATCH)
    parts = [[part[start : start + _SPAN] for part in examples[int(rng.integers(len(examples)))]] for start in starts]
    features, labels = (to_device(np.stack(each, axis=1), network.least.device) for each in zip(*parts, strict=True))
    return _loss(network(features), labels)


def fit_aid(
    model: Model, heads: Sequence[Head], sounds: Sounds, steps: int, seed: int, work: Path, report: Report
) -> Model:
    """Return the model with a network for the aid, newly trained behind that model's tracker."""
    torch.manual_seed(seed)
    network = AidNetwork()
    for number, (of_scenes, of_steps) in enumerate(_ROUNDS):
        done = work / f"aid-{number}.done.pt"
        if done.exists():
            network.load_state_dict(torch.load(done, weights_only=True))
            continue
        steering_model = enhancer.SPEC.install(model, network.export())
        scenes = max(round(steps * _SCENES_A_STEP * of_scenes), 2)
        round_steps = max(round(steps * of_steps), 2)
        examples = make_examples(steering_model, heads, sounds, scenes, [seed, 8, number], report)
        loss_at = partial(_loss_at, network.to(training_device()), examples, [seed, 9, number])
        fit(network, loss_at, round_steps, 4e-3, work / f"aid-{number}.pt", "Training the aid", report)
        with new_file(done) as draft:
            torch.save(network.cpu().state_dict(), draft)
    return enhancer.SPEC.install(model, network.export())
