"""Describing microphones, and choosing their pairs."""

import numpy as np
import pytest

from rtloc import Localizer, RtlocError
from rtloc.geometry.known_devices import DEVICES, known_microphones, recognise
from rtloc.geometry.microphones import Microphones
from rtloc.geometry.pair_networks import SPANS
from rtloc.geometry.pairs import choose_pairs, has_mirror_image, lookup_of
from rtloc.grid import AZIMUTHS, CIRCLE_AZIMUTHS
from scripts.support.helpers import ring


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (58, "58 m is not supported"),
        (0.01, "0.01 m is not supported"),
        (float("nan"), "not supported"),
        ("respeaker", "one of: respeaker-usb"),
        (1000 * ring(4, 0.064), "not millimetres"),
        ([[0, 0], [0, 0.05], [0, 0.05]], "microphones 2 and 3 are under 2 mm apart"),
        ([[0, 0, 0], [0, 0, 0.05], [0, 0, 0.1]], "in the horizontal plane"),
        (ring(4, 0.9), "no two microphones are 0.02 to 0.3 m apart"),
        (ring(17, 0.2), "takes 2 to 16"),
        ([[0, 0]], "takes 2 to 16"),
        (ring(4, 0.064).T, "two or three numbers"),
        ([[0, 0], [0, np.nan], [0.05, 0]], "two or three numbers"),
        ([[0, 0], [0.05]], "two or three numbers"),
    ],
)
def test_bad_microphones_are_refused_with_the_cause(given, words):
    with pytest.raises(RtlocError, match=words):
        Localizer(microphones=given)


@pytest.mark.parametrize(("count", "diameters"), [(4, 2), (6, 3), (8, 4)])
def test_a_ring_is_paired_across_its_diameters_first(count, diameters):
    microphones = Microphones.from_positions(ring(count, 0.08))
    pairs = choose_pairs(microphones)[:diameters]
    assert [microphones.distances[pair.first, pair.second] for pair in pairs] == pytest.approx([0.08] * diameters)


def test_random_arrays_get_pairs_that_cover_their_delays_and_the_circle():
    rng = np.random.default_rng(0)
    for _ in range(200):
        positions = rng.uniform(-0.1, 0.1, (rng.integers(3, 17), 3)) * rng.choice([0.25, 1], 3)
        if (np.linalg.norm(positions[:, None] - positions, axis=2) + np.eye(len(positions))).min() < 0.003:
            continue
        if np.ptp(positions[:, :2], axis=0).max() < 0.02:
            continue
        microphones = Microphones.from_positions(positions)
        pairs = choose_pairs(microphones)
        assert len(set(pairs)) == len(pairs) > 0
        width = np.linalg.svd(positions[:, :2] - positions[:, :2].mean(axis=0), compute_uv=False)[1]
        assert width < 0.015 or not has_mirror_image(microphones, pairs)
        for first, second, network in pairs:
            assert np.linalg.norm((positions[first] - positions[second])[:2]) <= SPANS[network] * 1.001


def test_lookup_puts_each_direction_at_the_angle_of_its_delay():
    microphones = Microphones.from_positions(ring(4, 0.064))
    pairs = choose_pairs(microphones)
    rows, weights, _ = lookup_of(microphones, pairs)
    assert [pair[:2] for pair in pairs] == [(0, 2), (1, 3)]
    angles = AZIMUTHS[rows[:, 0]] + 5 * weights[:, 0, :, 1]
    paths = SPANS[pairs[0].network] * np.sin(np.radians(angles))
    expected = np.column_stack([np.cos(np.radians(CIRCLE_AZIMUTHS)), np.sin(np.radians(CIRCLE_AZIMUTHS))])
    np.testing.assert_allclose(paths, 0.064 * np.cos(np.radians(10)) * expected, atol=1e-6)


def test_only_lines_have_the_half_circle():
    lines = {name for name in DEVICES if known_microphones(name).directions == 37}
    assert lines == {"respeaker-2-hat", "playstation-eye", "kinect-360"}


@pytest.mark.parametrize(
    ("card", "channels", "names"),
    [
        ("ReSpeaker 4 Mic Array (UAC1.0): USB Audio (hw:1,0)", 6, ["respeaker-usb"]),
        ("ReSpeaker 4 Mic Array (UAC1.0): USB Audio (hw:1,0)", 1, []),
        ("reSpeaker XVF3800 4-Mic Array: USB Audio (hw:2,0)", 2, []),
        ("seeed-4mic-voicecard: bcm2835-i2s (hw:1,0)", 4, ["respeaker-4-hat"]),
        ("seeed-8mic-voicecard: bcm2835-i2s (hw:1,0)", 8, ["respeaker-6-hat", "the 4-Mic Linear kit"]),
        ("MATRIXIO-SOUND: (hw:2,0)", 8, ["matrix-creator", "matrix-voice"]),
        ("HDA Intel PCH: ALC892 Analog (hw:0,0)", 2, []),
    ],
)
def test_cards_are_recognised_by_name_and_firmware(card, channels, names):
    assert recognise(card, channels) == names
