"""Training the hearing aid's network.

The network's mask steers the beams, and the beams' powers are among its inputs. So it is trained in rounds. In each
round's scenes, the network from the previous round steers the beams.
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

_SPAN = 160  # hops that a step takes from each example
_BATCH = 12  # examples in a step
_ROUNDS = ((0.1, 0.1), (1.0, 0.9))  # each round's share of the scenes, and its share of the steps
_SCENES_PER_STEP = 0.33
_SEGMENT = 40  # hops over which envelopes are compared, as in STOI
_SPEECH_BANDS = slice(*np.searchsorted(CENTRES, [130, 4500]).tolist())
_SMOOTHING = torch.from_numpy(smoothing())


def _power(a: Tensor | float, b: Tensor | float, products: Tensor) -> Tensor:
    """Compute the power of `a` times the first beam plus `b` times the second, from `products` (hops, n, 3, bands)."""
    return a * a * products[:, :, 0] + b * b * products[:, :, 1] + 2 * a * b * products[:, :, 2]


def _envelope_correlation(power: Tensor, target: Tensor) -> Tensor:
    """Compute each example's mean correlation of the band envelopes with the target's, as STOI does."""
    envelopes = ((each[..., _SPEECH_BANDS].clamp(min=0) + 1e-7).sqrt() for each in (power, target))
    estimated, true = (each.unflatten(0, (-1, _SEGMENT)) for each in envelopes)
    correlation = torch.nn.functional.cosine_similarity(
        estimated - estimated.mean(1, True), true - true.mean(1, True), 1, 1e-4
    )
    return (correlation.mean(2) * (true.square().mean((1, 3)) > 0.01)).mean(0)


def _loss(outputs: Tensor, labels: Tensor) -> Tensor:
    a, b = (outputs[:, :, :MASK] @ _SMOOTHING.to(outputs.device)).unbind(2)
    mixture, with_target, alone, mask = labels.split([3, 3, 3, 1], 2)
    first_target, second_target, target = with_target.unbind(2)
    unaided = _power(1, 1, mixture)
    output = _power(a, b, mixture)
    error = (output - 2 * (a * first_target + b * second_target) + target).sum(0).clamp(min=0)
    error = error + 2e-3 * unaided.sum(0).abs() + 0.01 * target.sum(0) + 1e-6
    improvement = _envelope_correlation(output, target) - _envelope_correlation(unaided, target)
    cancelled = _power(1 - a, 1 - b, alone).mean((0, 2)) / (_power(1, 1, alone).mean((0, 2)) + 0.05)
    return (
        error.sum(1).log().mean()
        + 0.5 * error.log().mean()
        # Making one scene worse counts for more than making another better.
        - (8 * improvement + 20 * improvement.clamp(max=0.02)).mean()
        # Cancelling a talker costs more than leaving some noise.
        + (cancelled + 12 * cancelled.clamp(max=1).square()).mean()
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
    """Return the model with a network for the aid, newly trained on the outputs of that model's tracker."""
    torch.manual_seed(seed)
    network = AidNetwork()
    for number, (scene_share, step_share) in enumerate(_ROUNDS):
        done = work / f"aid-{number}.done.pt"
        if done.exists():
            network.load_state_dict(torch.load(done, weights_only=True))
            continue
        steering_model = enhancer.SPEC.install(model, network.export())
        scenes = max(round(steps * _SCENES_PER_STEP * scene_share), 2)
        round_steps = max(round(steps * step_share), 2)
        examples = make_examples(steering_model, heads, sounds, scenes, [seed, 8, number], report)
        loss_at = partial(_loss_at, network.to(training_device()), examples, [seed, 9, number])
        fit(network, loss_at, round_steps, 4e-3, work / f"aid-{number}.pt", "Training the aid", report)
        with new_file(done) as draft:
            torch.save(network.cpu().state_dict(), draft)
    return enhancer.SPEC.install(model, network.export())
