"""The aid's training against the aid itself: the same fast gains, and labels that predict its real output."""

import numpy as np
import pytest
import torch

from rtloc import HearingAid, Model
from rtloc.aid import fast_gains
from rtloc.aid.beams import CONTEXT, LEAST_GAIN, layout
from rtloc.aid.enhancer import Enhancer
from rtloc.jit.compile import kernel, new_state
from rtloc.scenes.dynamic import DynamicScene
from rtloc.scenes.synthesis import coloured_noise
from rtloc.training.aid.dataset import example_of, smoothing
from rtloc.training.aid.network import FastNetwork
from rtloc.training.aid.scenes import SCENE_HOPS
from scripts.support.helpers import RATE, at_ears, talker

DELAY = 76


@kernel
def run_network(state, weights, beams):
    fast_gains.run_network(state[0], weights[0], beams[0])


def fast_gains_of(weights, features, context, gains):
    """`features` and `context` are (values, bands)."""
    state = new_state(fast_gains.state_layout(2), features=features.ravel())
    beams = new_state(layout(2), context=context)
    beams["outputs"][0, :2] = gains
    run_network(state, weights, beams)
    return state["gains"][0]


def test_kernel_gives_pytorchs_fast_gains():
    torch.manual_seed(0)
    network = FastNetwork()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, 0, 0.3)
    features, context, logits = (torch.randn(32, size) for size in (fast_gains.FEATURES, CONTEXT, 2))
    slow, expected = (
        LEAST_GAIN + (1 - LEAST_GAIN) * each.sigmoid().T.detach().numpy()
        for each in (logits, logits + network(features[None], context[None])[0])
    )
    assert np.abs(expected - slow).mean() > 0.05
    result = fast_gains_of(fast_gains.pack(network.tensors()), features.T.numpy(), context.T.numpy(), slow)
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_labels_predict_the_error_of_the_aids_output():
    model, length = Model.load(), SCENE_HOPS * 160
    target = np.resize(talker(30), (length, 2))
    noise = at_ears(coloured_noise(np.random.default_rng(0), length), -40, 0.05)
    directions = np.full((1, SCENE_HOPS), 30.0)
    scene = DynamicScene(target + noise, RATE, target.T[None], noise.T, directions, directions > 0, target.T[:1])
    example = example_of(Enhancer(model, RATE), scene, None)

    aid = HearingAid(RATE, ceiling_dbfs=0)
    out, gains = [], []
    for block in np.split(scene.audio, 2 * SCENE_HOPS):
        out.append(aid.process(block))
        gains.append(aid.path.state["fast"]["gains"][0].copy())
    # The first hop steers from the fourth step on. The first second is left out, as the aid has yet to engage.
    a, b = (np.array(gains[3:-1]) @ smoothing())[200:].swapaxes(0, 1)
    first, second, cross, first_target, second_target, power = example.mixture.reshape(-1, 6, 32)[200:].swapaxes(0, 1)
    error = a * a * first + b * b * second + 2 * (a * b * cross - a * first_target - b * second_target) + power
    real_error = np.concatenate(out)[RATE + DELAY :] - target[RATE:-DELAY]
    real_db = 10 * np.log10(np.sum(real_error**2) / np.sum(target[RATE:] ** 2))
    assert real_db < -8
    assert 10 * np.log10(error.sum() / power.sum()) == pytest.approx(real_db, abs=1)
