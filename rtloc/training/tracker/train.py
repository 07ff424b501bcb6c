"""Training the tracker, end to end for localization."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as binary_loss

from rtloc.grid import CIRCLE_DIRECTIONS, DIRECTIONS, STEP, azimuths_of
from rtloc.localization.tracker.network import Sizes
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.training.device import training_device
from rtloc.training.fitting import fit
from rtloc.training.sounds import Sounds
from rtloc.training.tracker.conditions import HeadCondition
from rtloc.training.tracker.dataset import ROUND, Batches
from rtloc.training.tracker.export import with_tracker
from rtloc.training.tracker.labels import COLUMNS
from rtloc.training.tracker.network import Outputs, State, TrackerNetwork
from rtloc.training.tracker.warm_start import start_from

_CYCLE = 6  # steps, of which the last is on the whole circle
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
        + 2 * binary_loss(activity[:, None], labels["active"], 2 - labels["active"])
        + torch.nn.functional.binary_cross_entropy(mask, labels["mask"])
    )


class _Streams:
    """The streams of one grid, whose state carries on from one of their steps to the next."""

    def __init__(self, network: TrackerNetwork, batches: Batches, streams: int, directions: int) -> None:
        self._network = network
        self._batches = batches
        self._state = network.fresh_state(streams, directions)
        self._grid = torch.tensor(azimuths_of(directions), dtype=torch.float32, device=network.band_bias.device)

    def loss_at(self, step: int) -> Tensor:
        """Run the batch of one of this grid's steps."""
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
    """Return the model with a newly trained tracker. If the model has a tracker already, training starts from that one.

    Each step on the half circle takes a span of so many `streams`.
    """
    torch.manual_seed(seed)
    device = training_device()
    network = TrackerNetwork(sizes)
    if is_warm := "tracker" in model.networks:
        start_from(model, network)
    network.to(device)
    with ExitStack() as stack:

        def streams_on(directions: int, own_steps: int, count: int) -> _Streams | None:
            if not (chosen := [each for each in conditions if each.directions == directions]):
                return None
            batches = stack.enter_context(closing(Batches(chosen, sounds, seed, own_steps, count, device)))
            return _Streams(network, batches, count, directions)

        half = streams_on(DIRECTIONS, steps, streams)
        whole = streams_on(CIRCLE_DIRECTIONS, math.ceil(steps / _CYCLE), math.ceil(streams / 2))
        assert half

        def loss_at(step: int) -> Tensor:
            if not whole:
                return half.loss_at(step)
            cycle, position = divmod(step, _CYCLE)
            return whole.loss_at(cycle) if position == _CYCLE - 1 else half.loss_at(step - cycle)

        rate = _WARM_LEARNING_RATE if is_warm else _LEARNING_RATE
        fit(network, loss_at, steps, rate, checkpoint, "Training the tracker", report, _CYCLE * ROUND)
    return with_tracker(model, network.cpu())
