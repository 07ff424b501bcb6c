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

from rtloc.dsp.gammatone import CENTRES
from rtloc.io.output import new_file
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.training.aid.dataset import Example, draw_example, smoothing
from rtloc.training.aid.network import AidNetwork
from rtloc.training.conditions import HeadCondition
from rtloc.training.device import to_device, training_device
from rtloc.training.fitting import fit
from rtloc.training.sounds import Sounds
from rtloc.training.workers import make_scenes

_SPAN = 320  # hops that a step takes from each example, which is enough for the wearer's turn and a reply
_BATCH = 4  # examples in a step
_ROUNDS = ((0.1, 0.1), (1.0, 0.9))  # each round's share of the scenes, and its share of the steps
_SCENES_PER_STEP = 0.25
_SEGMENT = 40  # hops over which envelopes are compared, as in STOI
_SPEECH_BANDS = slice(*np.searchsorted(CENTRES, [130, 4500]).tolist())
_SMOOTHING = torch.from_numpy(smoothing())


def _power(a: Tensor | float, b: Tensor | float, products: Tensor) -> Tensor:
    """Compute the power of `a` times the first beam plus `b` times the second, from `products` (..., 3, bands)."""
    first, second, cross = products.unbind(-2)
    return a * a * first + b * b * second + 2 * a * b * cross


def _envelope_correlation(power: Tensor, target: Tensor) -> Tensor:
    """Compute each example's mean correlation of the band envelopes with the target's, as STOI does.

    Both powers are (hops, examples, bands). Two hops together are about as long as STOI's frames.
    """
    powers = (each[..., _SPEECH_BANDS] for each in (power, target))
    envelopes = ((0.5 * (each + torch.cat([each[:1], each[:-1]])).clamp(min=0) + 1e-7).sqrt() for each in powers)
    estimated, true = (each.unflatten(0, (-1, _SEGMENT)) for each in envelopes)
    correlation = torch.nn.functional.cosine_similarity(
        estimated - estimated.mean(1, True), true - true.mean(1, True), 1, 1e-4
    )
    return (correlation.mean(2) * (true.square().mean((1, 3)) > 0.01)).mean(0)


def _loss(gains: Tensor, mask_logits: Tensor, labels: Sequence[Tensor]) -> Tensor:
    in_mixture, alone, masks = labels
    a, b = (gains @ _SMOOTHING.to(gains.device)).unbind(3)
    mixture, with_target = in_mixture.split(3, 3)
    first_target, second_target, target = with_target.unbind(3)
    unaided = _power(1, 1, mixture).mean(2)
    output = _power(a, b, mixture).mean(2)
    target = target.mean(2)
    error = (output - 2 * (a * first_target + b * second_target).mean(2) + target).sum(0).clamp(min=0)
    error = error + 1e-3 * unaided.sum(0).abs() + 0.005 * target.sum(0) + 1e-6
    improvement = _envelope_correlation(output, target) - _envelope_correlation(unaided, target)
    cancelled = _power(1 - a.mean(2), 1 - b.mean(2), alone).mean((0, 2)) / (_power(1, 1, alone).mean((0, 2)) + 0.05)
    return (
        error.sum(1).log().mean()
        + 0.5 * error.log().mean()
        # Making one scene worse counts for more than making another better.
        - (8 * improvement + 20 * improvement.clamp(max=0.02)).mean()
        # Cancelling a talker costs more than leaving some noise.
        + (cancelled + 12 * cancelled.clamp(max=1).square()).mean()
        + 4 * torch.nn.functional.binary_cross_entropy_with_logits(mask_logits, masks)
    )


def _loss_at(network: AidNetwork, examples: Sequence[Example], seed: Sequence[int], step: int) -> Tensor:
    rng = np.random.default_rng([*seed, step])
    starts = rng.integers(len(examples[0][0]) - _SPAN, size=_BATCH)
    parts = [[part[start : start + _SPAN] for part in examples[int(rng.integers(len(examples)))]] for start in starts]
    device = network.write.weight.device
    features, fast, *labels = (to_device(np.stack(each, axis=1), device) for each in zip(*parts, strict=True))
    gains, mask_logits = network(features, fast)
    return _loss(gains, mask_logits, labels)


def fit_aid(
    model: Model, conditions: Sequence[HeadCondition], sounds: Sounds, steps: int, seed: int, work: Path, report: Report
) -> Model:
    """Return the model with networks for the aid, newly trained on the outputs of that model's tracker."""
    torch.manual_seed(seed)
    network = AidNetwork()
    for number, (scene_share, step_share) in enumerate(_ROUNDS):
        done = work / f"aid-{number}.done.pt"
        if done.exists():
            network.load_state_dict(torch.load(done, weights_only=True))
            continue
        make = partial(draw_example, network.installed_in(model), conditions, sounds, [seed, 8, number])
        scenes = max(round(steps * _SCENES_PER_STEP * scene_share), 2)
        round_steps = max(round(steps * step_share), 2)
        examples = make_scenes(make, scenes, "Making the aid's scenes", report)
        loss_at = partial(_loss_at, network.to(training_device()), examples, [seed, 9, number])
        fit(network, loss_at, round_steps, 4e-3, work / f"aid-{number}.pt", "Training the aid", report)
        with new_file(done) as draft:
            torch.save(network.cpu().state_dict(), draft)
    return network.installed_in(model)
