"""Training the tracker, end to end for localization."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as binary_loss

from rtloc.grid import AZIMUTHS, DIRECTIONS, STEP, Floats
from rtloc.progress import Report
from rtloc.training.fitting import fit, on_grid
from rtloc.training.sounds import Sounds
from rtloc.training.tracker.dataset import ROUND, STREAMS, HeadCondition, Lessons
from rtloc.training.tracker.export import export_tracker
from rtloc.training.tracker.network import STATE_SHAPES, Tracker


def _near(azimuths: Tensor) -> Tensor:
    """For (hops, talkers), whether each direction (hops, 37) is within 5 degrees of one. NaN is near nothing."""
    distance = (azimuths.nan_to_num(1e3)[..., None] - torch.tensor(AZIMUTHS, dtype=torch.float32)).abs()
    return (2 - distance / STEP).clamp(0, 1).amax(1)


def loss(outputs: Sequence[Tensor], labels: dict[str, Tensor]) -> Tensor:
    """The main talker's direction, both exactly and within 5 degrees; who is where; activity; and the speech mask."""
    logits, activity, mask = outputs
    main, presence = logits.unbind(2)
    heard = labels["azimuth"].isfinite()
    log_posterior = main.log_softmax(1)
    exact = -(torch.where(heard[:, None], on_grid(labels["azimuth"]), 1 / DIRECTIONS) * log_posterior).sum(1)
    either = _near(torch.cat([labels["azimuth"][:, None], labels["talking"]], 1))  # of two who talk at once
    close = -((log_posterior.exp() * either).sum(1) + 1e-6).log() * heard
    direction = ((exact + close) * labels["weight"]).mean()
    return (
        0.5 * direction
        + 8 * binary_loss(presence, _near(labels["present"]))
        + 2 * binary_loss(activity, labels["active"], 2 - labels["active"])
        + torch.nn.functional.binary_cross_entropy(mask, labels["mask"])
    )


def fit_tracker(
    head_conditions: Sequence[HeadCondition], sounds: Sounds, steps: int, seed: int, checkpoint: Path, report: Report
) -> Floats:
    """Train the tracker and return its table of weights."""
    torch.manual_seed(seed)
    tracker = Tracker()
    state = [torch.zeros(STREAMS, *shape) for shape in STATE_SHAPES.values()]

    with closing(Lessons(head_conditions, sounds, seed, steps)) as lessons:

        def loss_at(step: int) -> Tensor:
            arrays, fresh = lessons.batch(step)
            inputs = torch.from_numpy(arrays.pop("inputs")).float()
            for part in state:
                part[fresh] = 0
            outputs = tracker(inputs, *state)
            state[:] = [part.detach().clone() for part in outputs[3:]]
            return loss(outputs[:3], {name: torch.from_numpy(array).flatten(0, 1) for name, array in arrays.items()})

        fit(tracker, loss_at, steps, 4e-3, checkpoint, "Training the tracker", report, restart_every=ROUND)
    return export_tracker(tracker)
