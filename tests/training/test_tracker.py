"""The tracker's feedback, its labels, its loss and the order of its scenes."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason='needs PyTorch: pip install ".[train]"')

from rtloc import Model
from rtloc.grid import CIRCLE_AZIMUTHS
from rtloc.localization.tracker.features import inputs_layout
from rtloc.localization.tracker.network import MEMORY_LIMIT, Sizes
from rtloc.localization.tracker.tracker import run_network
from rtloc.scenes.dynamic import DynamicScene
from rtloc.training.tracker.dataset import ROUND, _schedule
from rtloc.training.tracker.export import with_tracker
from rtloc.training.tracker.labels import COLUMNS, labels_of
from rtloc.training.tracker.network import Outputs, TrackerNetwork
from rtloc.training.tracker.train import loss
from scripts.support.helpers import RATE


@pytest.fixture
def network():
    torch.manual_seed(0)
    return TrackerNetwork(Sizes())


def silence(directions):
    return torch.zeros(1, 1, inputs_layout(directions).itemsize // 4)


@pytest.mark.parametrize(("directions", "start", "logits", "reached"), [(37, 5, (20, -20), 6), (72, 0, (-20, 20), 71)])
@torch.no_grad()
def test_memory_moves_to_the_side_that_the_network_chooses(network, directions, start, logits, reached):
    for layer, bias in ((network.shift_head, logits), (network.gate, -20)):
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor(bias))
    state = network.fresh_state(1, directions)
    state.memory[0, start] = 1
    expected = np.isin(range(directions), (start, reached)) / 2
    np.testing.assert_allclose(network(silence(directions), state)[1].memory[0, :, 0], expected, atol=1e-6)


@torch.no_grad()
def test_mask_depends_on_whether_a_band_agrees_with_the_track(network):
    inputs = np.zeros(1, inputs_layout(37))
    inputs["evidence"][0, 10, :, 7] = 3
    masks = []
    for tracked in (10, 30):
        state = network.fresh_state(1)
        state.beliefs[0, tracked] = 1
        masks.append(network(torch.from_numpy(inputs.view(np.float32))[None, None], state)[0].mask[0])
    assert (masks[0] - masks[1]).abs().argmax() == 7


@torch.no_grad()
def test_memory_that_feeds_itself_stays_bounded_in_the_kernel(network):
    for layer in (network.recall, network.value):
        layer.weight.copy_(1.5 * torch.eye(32))
    logits = run_network(with_tracker(Model.load(), network), np.zeros(3000, inputs_layout(37)))["logits"]
    assert np.abs(logits).max() < 32 * MEMORY_LIMIT


def test_recent_presence_follows_a_silent_talker_for_as_long_as_a_track_lasts():
    hops = np.arange(700)
    sound = np.random.default_rng(0).standard_normal((1, 2, 160 * len(hops)), np.float32)
    scene = DynamicScene(None, RATE, sound, sound[0], hops[None] / 10, hops[None] < 100, sound[:, 0])
    labels = dict(zip(COLUMNS, np.split(labels_of(scene), np.cumsum([*COLUMNS.values()])[:-1], axis=1), strict=True))
    assert [np.isfinite(labels[name]).sum() for name in ("talking", "present", "recent")] == [100, 145, 650]
    assert labels["recent"][600, 0] == 60
    np.testing.assert_allclose(labels["mask"], 0.5, atol=0.01)


def test_loss_on_the_whole_circle_takes_the_short_way_round():
    labels = torch.full((1, sum(COLUMNS.values())), torch.nan)
    labels[0, 0], labels[0, 10:] = -179, 1

    def loss_at(azimuth):
        logits = torch.zeros(1, 72, 3)
        logits[0, CIRCLE_AZIMUTHS.tolist().index(azimuth), 0] = 10
        return loss(Outputs(logits, torch.zeros(1), torch.ones(1, 32)), labels, torch.tensor(CIRCLE_AZIMUTHS).float())

    assert loss_at(180) < loss_at(-175) < loss_at(170)


def test_each_scene_plays_once_in_one_stream_and_none_crosses_a_round():
    playing, starts, spans = _schedule((0, 0), 2 * ROUND + 5, 7)
    assert np.unique(playing).tolist() == list(range(len(starts)))
    for number, (start, length) in enumerate(zip(starts, spans, strict=True)):
        steps, streams = np.nonzero(playing == number)
        assert steps.tolist() == list(range(start, start + length))
        assert len(set(streams)) == len(set(steps // ROUND)) == 1
