"""The scenes that the aid's network is trained on, and the direction that the aid holds in each."""

from dataclasses import replace

import numpy as np

from rtloc.grid import HOP, Floats
from rtloc.scenes.dynamic import LEVEL, DynamicScene, Odds, draw_dynamic_scene
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.training.conditions import HeadCondition
from rtloc.training.sounds import Sounds

SCENE_HOPS = 480

_IN_NOISE = Odds((0, 0.8, 0.2, 0), 0.1, 0.5, (0.38, 0.34, 0.28), motion=0.5)
_AT_ONCE = Odds((0, 0, 0.55, 0.45), 1.0, 0.05, (0.7, 0.2, 0.1), motion=0.3)
_REPLY = Odds((0, 0, 1, 0), 0, 1, (0.12, 0.7, 0.18), 0.3, longest_turn_hops=400, second_starts=True)  # to the wearer
_KINDS = {_IN_NOISE: 0.6, _AT_ONCE: 0.15, _REPLY: 0.25}
_QUIET = 0.03  # a gain that all but removes the background


def draw_scene(
    condition: HeadCondition, sounds: Sounds, rng: np.random.Generator
) -> tuple[DynamicScene, Floats | None]:
    """Draw a scene, and the azimuth that the aid holds in each hop. With None, the aid follows the talkers."""
    head = condition.heads[int(rng.integers(len(condition.heads)))]
    microphones = condition.microphones
    room = SimulatedRoom.draw(head, rng, anechoic=0.4 if head.channels > 2 else 0.12, harsh=0.18)
    odds = [*_KINDS][rng.choice(len(_KINDS), p=[*_KINDS.values()])]
    at_once = odds == _AT_ONCE
    if microphones and not microphones.behind_the_ear:  # nobody wears these
        odds = replace(odds, own_voice=0)
    while not (scene := draw_dynamic_scene(room, SCENE_HOPS, sounds, rng, odds)).speaking[0].any():
        pass

    background = scene.background
    if rng.random() < (0.65 if at_once else 0.07):
        background = background * _QUIET
    elif scene.has_own_voice:  # a weak partner is the one who is most easily taken for the background
        background = background * 10 ** (rng.uniform(0, 4) / 20)
    elif not scene.has_crowd and len(scene.voices) == 1:  # the tracker's maskers are louder than an aid can help with
        background = background * 10 ** (-rng.uniform(0, 8) / 20)
    if not scene.has_crowd and rng.random() < (0.2 if len(scene.voices) > 1 else 0.08):  # a noise beside a talker
        last_to_start = scene.speaking.argmax(axis=1).argmax()
        azimuth = np.median(scene.azimuths[last_to_start]) + rng.choice([0, rng.uniform(-12, 12)])
        noise = convolve(sounds.masker(rng, SCENE_HOPS * HOP), room.impulse(azimuth, rng))
        background = background * rng.choice([1, _QUIET]) + at_level(noise, LEVEL - rng.uniform(-3, 12))
    gains = 10 ** (rng.normal(0, 0.7, (head.channels, 1)) / 20)  # of the microphones
    scene = replace(scene, voices=(scene.voices * gains).astype("f4"), background=(background * gains).astype("f4"))

    if rng.random() > (0.7 if at_once else 0.45 if scene.has_crowd else 0.15):
        return scene, None
    # The held direction stays on the first talker, as it does with yaw, but is mostly a little off, and at times far.
    return scene, scene.azimuths[0] + rng.choice([4, 16, 90], p=[0.5, 0.45, 0.05]) * rng.uniform(-1, 1)
