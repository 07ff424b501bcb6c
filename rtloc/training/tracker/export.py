"""Putting a trained tracker into a model."""

from dataclasses import asdict

import numpy as np
import torch

from rtloc.grid import CIRCLE_DIRECTIONS, DIRECTIONS
from rtloc.localization.tracker.features import inputs_layout
from rtloc.localization.tracker.tracker import SPEC, run_network
from rtloc.model.model import Model
from rtloc.model.settings import Settings
from rtloc.training.export import check_export
from rtloc.training.tracker.network import TrackerNetwork


def with_tracker(model: Model, network: TrackerNetwork) -> Model:
    """Return the model with a network's tensors. The kernel's outputs are checked against PyTorch's, on both grids."""
    tensors = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    model = SPEC.install(model, tensors=tensors, sizes=asdict(network.sizes)).updated(settings={"tracker": Settings()})

    for directions in (DIRECTIONS, CIRCLE_DIRECTIONS):
        layout = inputs_layout(directions)
        rows = np.random.default_rng(0).normal(0, 0.5, (20, 1, layout.itemsize // 4)).astype(np.float32)
        outputs = run_network(model, rows.view(layout).ravel())
        for name, expected in network(torch.from_numpy(rows), network.fresh_state(1, directions))[0]._asdict().items():
            check_export(outputs[name], expected)
    return model
