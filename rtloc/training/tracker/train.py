"""Training the tracker, end to end for localization."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as binary_loss

from rtloc.grid import AZIMUTHS, DIRECTIONS, STEP
from rtloc.localization.tracker.network import Sizes
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.training.device import to_device, training_device
from rtloc.training.fitting import fit, on_grid
from rtloc.training.sounds import Sounds
from rtloc.training.tracker.dataset import ROUND, STREAMS, Batches, HeadCondition
from rtloc.training.tracker.export import with_tracker
from rtloc.training.tracker.network import Outputs, State, TrackerNetwork


def _near(azimuths: Tensor) -> Tensor:
    """Mark the directions (hops, 37) within 5 degrees of any of the `azimuths` (hops, talkers). NaN marks none."""
    distance = (
        azimuths.nan_to_num(1e3)[..., None] - torch.tensor(AZIMUTHS, dtype=torch.float32, device=azimuths.device)
    ).abs()
    return (2 - distance / STEP).clamp(0, 1).amax(1)


def loss(outputs: Outputs, labels: dict[str, Tensor]) -> Tensor:
    """Add the losses of the main talker's direction, of the presence of talkers, of activity and of the speech mask."""
    logits, activity, mask = outputs
    main, presence = logits.unbind(2)
    has_talker = labels["azimuth"].isfinite()
    log_posterior = main.log_softmax(1)
    exact = -(torch.where(has_talker[:, None], on_grid(labels["azimuth"]), 1 / DIRECTIONS) * log_posterior).sum(1)
    # When several people talk at once, this part of the loss accepts any of them.
    near_any_talker = _near(torch.cat([labels["azimuth"][:, None], labels["talking"]], 1))
    close = -((log_posterior.exp() * near_any_talker).sum(1) + 1e-6).log() * has_talker
    direction = ((exact + close) * labels["weight"]).mean()
    return (
        0.5 * direction
        + 8 * binary_loss(presence, _near(labels["present"]))
        + 2 * binary_loss(activity, labels["active"], 2 - labels["active"])
        + torch.nn.functional.binary_cross_entropy(mask, labels["mask"])
    )


def fit_tracker(
    model: Model,
    head_conditions: Sequence[HeadCondition],
    sounds: Sounds,
    sizes: Sizes,
    steps: int,
    seed: int,
    checkpoint: Path,
    report: Report,
) -> Model:
    """Return the model with a newly trained tracker."""
    torch.manual_seed(seed)
    device = training_device()
    network = TrackerNetwork(sizes).to(device)
    state = network.fresh_state(STREAMS)

    with closing(Batches(head_conditions, sounds, seed, steps)) as batches:

        def loss_at(step: int) -> Tensor:
            nonlocal state
            arrays, fresh = batches.batch(step)
            batch = {name: to_device(array, device) for name, array in arrays.items()}
            continues = to_device(~fresh, device)
            state = State(*(part.detach() * continues.view(-1, *[1] * (part.ndim - 1)) for part in state))
            outputs, state = network(batch.pop("inputs"), state)
            return loss(outputs, {name: labels.flatten(0, 1) for name, labels in batch.items()})

        fit(network, loss_at, steps, 4e-3, checkpoint, "Training the tracker", report, restart_every=ROUND)
    return with_tracker(model, network.cpu())
