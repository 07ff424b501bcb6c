"""Training the tracker, end to end for localization."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as binary_loss

from rtloc.grid import CIRCLE_DIRECTIONS, DIRECTIONS, STEP, azimuths_of
from rtloc.localization.tracker.network import Sizes, sizes_of
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.training.conditions import HeadCondition
from rtloc.training.device import training_device
from rtloc.training.fitting import fit
from rtloc.training.sounds import Sounds
from rtloc.training.tracker.dataset import ROUND, Batches
from rtloc.training.tracker.export import with_tracker
from rtloc.training.tracker.labels import COLUMNS
from rtloc.training.tracker.network import Outputs, State, TrackerNetwork

# Groups of streams take turns, so that one step's scenes are not those of the step before. These are their grids.
_GROUPS = (DIRECTIONS, DIRECTIONS, CIRCLE_DIRECTIONS) * 2
_LEARNING_RATE = 4e-3
_WARM_LEARNING_RATE = 1.5e-3


def _near(azimuths: Tensor, grid: Tensor, reach: int = 2) -> Tensor:
    """Mark the directions near any of the `azimuths` (hops, talkers). The marks end `reach` steps from them."""
    steps = ((azimuths[..., None] - grid + 180) % 360 - 180).abs() / STEP
    return (reach - steps).clamp(0, 1).nan_to_num(0).amax(1)


def loss(outputs: Outputs, rows: Tensor, grid: Tensor) -> Tensor:
    """Add the losses of the main talker's direction, of both kinds of presence, of activity and of the speech mask."""
    labels = dict(zip(COLUMNS, rows.split(list(COLUMNS.values()), 1), strict=True))
    logits, activity, mask = outputs
    main, presence, recent_presence = logits.unbind(2)
    has_talker = labels["azimuth"].isfinite()
    log_posterior = main.log_softmax(1)
    target = torch.where(has_talker, _near(labels["azimuth"], grid, 1), 1 / len(grid))
    exact = -(target * log_posterior).sum(1, keepdim=True)
    # When several people talk at once, this part of the loss accepts any of them.
    near_any_talker = _near(torch.cat([labels["azimuth"], labels["talking"]], 1), grid)
    close = -((log_posterior.exp() * near_any_talker).sum(1, keepdim=True) + 1e-6).log() * has_talker
    per_direction = len(grid) / DIRECTIONS
    return (
        0.5 * ((exact + close) * labels["weight"]).mean()
        + 8 * per_direction * binary_loss(presence, _near(labels["present"], grid))
        + 3 * per_direction * binary_loss(recent_presence, _near(labels["recent"], grid))
        + 2 * binary_loss(activity[:, None], labels["active"], labels["activity_weight"])
        + torch.nn.functional.binary_cross_entropy(mask, labels["mask"])
    )


class _Streams:
    """A group of streams, whose state carries on from one of their steps to the next."""

    def __init__(self, network: TrackerNetwork, batches: Batches, streams: int, directions: int) -> None:
        self._network = network
        self._batches = batches
        self._state = network.fresh_state(streams, directions)
        self._grid = torch.tensor(azimuths_of(directions), dtype=torch.float32, device=network.band_bias.device)

    def loss_at(self, step: int) -> Tensor:
        """Run the batch of one of this group's steps."""
        inputs, labels, continues = self._batches.batch(step)
        state = State(*(part.detach() * continues.view(-1, *[1] * (part.ndim - 1)) for part in self._state))
        outputs, self._state = self._network(inputs, state)
        return loss(outputs, labels.flatten(0, 1), self._grid)


def fit_tracker(
    model: Model,
    conditions: Sequence[HeadCondition],
    sounds: Sounds,
    sizes: Sizes,
    steps: int,
    streams: int,
    seed: int,
    checkpoint: Path,
    report: Report,
) -> Model:
    """Return the model with a newly trained tracker.

    If the model already has a tracker with the same `sizes`, training starts from its weights.
    Each step on the half circle takes a span of so many `streams`.
    """
    torch.manual_seed(seed)
    device = training_device()
    network = TrackerNetwork(sizes)
    is_warm = "tracker" in model.networks and sizes_of(model) == sizes
    if is_warm:
        network.load_state_dict({name: torch.tensor(model.tensors[f"tracker.{name}"]) for name in network.state_dict()})
    network.to(device)
    grids = [grid for grid in _GROUPS if any(each.directions == grid for each in conditions)]
    groups = []
    with ExitStack() as stack:
        for number, grid in enumerate(grids):
            chosen = [each for each in conditions if each.directions == grid]
            count = streams if grid == DIRECTIONS else math.ceil(streams / 2)
            batches = Batches(chosen, sounds, (seed, number), math.ceil(steps / len(grids)), count, device)
            groups.append(_Streams(network, stack.enter_context(closing(batches)), count, grid))

        def loss_at(step: int) -> Tensor:
            own_step, group = divmod(step, len(groups))
            return groups[group].loss_at(own_step)

        rate = _WARM_LEARNING_RATE if is_warm else _LEARNING_RATE
        fit(network, loss_at, steps, rate, checkpoint, "Training the tracker", report, len(groups) * ROUND)
    return with_tracker(model, network.cpu())
