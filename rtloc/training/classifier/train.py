"""Training the hearing aid's sound classifier."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rtloc.aid import classifier
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes.heads import Head
from rtloc.training.classifier.dataset import ClassifiedSounds, Example, draw_example
from rtloc.training.classifier.network import ClassifierNetwork
from rtloc.training.device import to_device, training_device
from rtloc.training.fitting import fit
from rtloc.training.workers import make_scenes

_BATCH = 24  # examples in a step. They are joined in pairs, so that the network learns to forget the first
_FORGETTING_FRAMES = 20  # at the second one's start, which are not scored
_AFTER_END_WEIGHT = 4.0  # of the frames after a sound's end. They are rare, and the aid must return to normal in them
_SCENES_PER_STEP = 2
_MOST_SHIFT = 4  # filters by which an example is moved up or down, which imitates another pitch
_COLOURING = 0.25  # of the level, as a smooth random curve over frequency


def _loss_at(network: ClassifierNetwork, examples: Sequence[Example], seed: Sequence[int], step: int) -> Tensor:
    rng = np.random.default_rng([*seed, step])
    chosen = [examples[number] for number in rng.integers(len(examples), size=_BATCH)]
    device = network.head.weight.device
    features, labels = (to_device(np.stack(each, axis=1), device) for each in zip(*chosen, strict=True))
    filters = np.arange(classifier.FILTERS)
    shifted = (filters + rng.integers(-_MOST_SHIFT, _MOST_SHIFT + 1)).clip(0, filters[-1])
    features = features[..., torch.from_numpy(shifted).to(device)]
    curves = [np.interp(filters, np.linspace(0, filters[-1], 6), rng.normal(0, _COLOURING, 6)) for _ in chosen]
    features[:, :, classifier.LEVEL] += to_device(np.array(curves), device)
    truth, weight = labels.unbind(3)
    weight = weight * (1 + (_AFTER_END_WEIGHT - 1) * (truth.cummax(0).values - truth))
    weight[:_FORGETTING_FRAMES, _BATCH // 2 :] = 0
    features, truth, weight = (torch.cat(each.chunk(2, 1)) for each in (features, truth, weight))
    return torch.nn.functional.binary_cross_entropy_with_logits(network(features), truth, weight)


def fit_classifier(
    model: Model, heads: Sequence[Head], sounds: ClassifiedSounds, steps: int, seed: int, work: Path, report: Report
) -> Model:
    """Return the model with a newly trained sound classifier."""
    torch.manual_seed(seed)
    network = ClassifierNetwork().to(training_device())
    make = partial(draw_example, heads, sounds, [seed, 13])
    examples = make_scenes(make, round(steps * _SCENES_PER_STEP), "Making the classifier's scenes", report)
    loss_at = partial(_loss_at, network, examples, [seed, 14])
    fit(network, loss_at, steps, 3e-3, work / "classifier.pt", "Training the sound classifier", report)
    return classifier.SPEC.install(model, network.cpu().export())
