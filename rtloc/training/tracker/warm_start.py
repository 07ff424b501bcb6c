"""Starting the tracker's training from a model's weights, which may be of a smaller network with no feedback."""

import torch

from rtloc.errors import RtlocError
from rtloc.localization.tracker.features import KINDS
from rtloc.localization.tracker.network import PRESENCE, RECENT_PRESENCE, Sizes, sizes_of
from rtloc.model.model import Model
from rtloc.training.tracker.network import TrackerNetwork

_FAINT = 0.05  # scales new layers, so that they hardly act at first but do get a gradient
_AT_REST = -6.0  # the logit with which memories then move sideways


def _spread(blocks: int, old: int, new: int) -> list[int]:
    """Return the new indices of `blocks` runs of `old` values, when each run grows to `new` values."""
    return [block * new + index for block in range(blocks) for index in range(old)]


def _indices(name: str, shape: torch.Size, old: Sizes, new: Sizes) -> tuple[list[int], list[int]]:
    """Return the rows and the columns that a tensor of the `old` network takes in that of the `new` one."""
    maps = _spread(KINDS, old.weight_sets, new.weight_sets)
    maps += range(KINDS * new.weight_sets, KINDS * new.weight_sets + old.feedback)
    band_outputs = [*range(old.weight_sets), new.weight_sets]
    rows = _spread(4, old.memory, new.memory) if name.startswith("lstm") else list(range(shape[0]))
    columns = {
        "band_bias": band_outputs,
        "map_peaks.weight": maps,
        "neighbours.weight": [side * new.maps + each for side in range(3) for each in maps],
    }.get(name, list(range(shape[-1])))
    return band_outputs if name == "band_output.weight" else rows, columns


@torch.no_grad()
def start_from(model: Model, network: TrackerNetwork) -> None:
    """Give a new network nearly the outputs of a model's tracker (Net2Net, Chen et al. 2016).

    The model's units keep their weights, and at first ignore the network's further units, which stay random.
    """
    old, new = sizes_of(model), network.sizes
    is_smaller = all(size <= getattr(new, name) for name, size in vars(old).items())
    if old != new and (old.feedback or old.band_context != new.band_context or not is_smaller):
        raise RtlocError(f"the tracker of model {model.name} does not fit into one of {new}. Train from scratch")
    for name, tensor in network.state_dict().items():
        if (stored := model.tensors.get(f"tracker.{name}")) is None:
            tensor.mul_(0 if name.startswith(("recall", "last_summary")) else _FAINT)
            continue
        values = torch.tensor(stored)
        rows, columns = _indices(name, values.shape, old, new)
        if values.ndim > 1:
            values = tensor.new_zeros(len(rows), tensor.shape[1]).index_copy(1, torch.tensor(columns), values)
        tensor[rows] = values
    if not old.feedback:
        network.shift_head.bias.fill_(_AT_REST)
        for tensor in network.direction_head.parameters():
            tensor[RECENT_PRESENCE] = tensor[PRESENCE]
