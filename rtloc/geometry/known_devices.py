"""The devices that rtloc knows by name. docs/microphones.md gives the source of each fact."""

from dataclasses import dataclass, replace

import numpy as np

from rtloc.geometry.microphones import Microphones

BEHIND_THE_EAR = "behind-the-ear"


@dataclass(frozen=True)
class KnownDevice:
    """A device whose raw microphones are consecutive channels of its stream."""

    millimetres: list[tuple[float, float]]
    """The microphones' positions, x ahead and y left, in the order of their channels."""
    channel_count: int
    first_channel: int = 1
    card: str = ""
    """Part of the name that its sound card has, if that is known."""


def _line(*lefts: float) -> list[tuple[float, float]]:
    return [(0, left) for left in lefts]


DEVICES = {
    "respeaker-usb": KnownDevice([(-32, 0), (0, -32), (32, 0), (0, 32)], 6, 2, "ReSpeaker 4 Mic Array"),
    "respeaker-2-hat": KnownDevice(_line(29, -29), 2, 1, "seeed-2mic-voicecard"),
    "respeaker-4-hat": KnownDevice([(-40.5, 0), (0, 40.5), (40.5, 0), (0, -40.5)], 4, 1, "seeed-4mic-voicecard"),
    "respeaker-6-hat": KnownDevice(
        [(-23.2, 40.1), (-46.3, 0), (-23.2, -40.1), (23.2, -40.1), (46.3, 0), (23.2, 40.1)],
        8, 1, "seeed-8mic-voicecard",
    ),
    "respeaker-xvf3800": KnownDevice([(33, -33), (33, 33), (-33, 33), (-33, -33)], 6, 3, "reSpeaker XVF3800"),
    "minidsp-uma-8": KnownDevice([(0, 0), (0, 43), (37, 21), (37, -21), (0, -43), (-37, -21), (-37, 21)], 8),
    "playstation-eye": KnownDevice(_line(-30, 10, -10, 30), 4, 1, "USB Camera-B4.09.24.1"),
    "kinect-360": KnownDevice(_line(-113, 36, 76, 113), 4, 1, "Kinect USB Audio"),
    "matrix-creator": KnownDevice(
        [(20.1, -48.5), (-20.1, -48.5), (-48.5, -20.1), (-48.5, 20.1),
         (-20.1, 48.5), (20.1, 48.5), (48.5, 20.1), (48.5, -20.1)],
        8, 1, "MATRIXIO-SOUND",
    ),
    "matrix-voice": KnownDevice(
        [(0, 0), (-38.1, 3.6), (-21, 32), (12, 36.4), (35.9, 13.3), (32.8, -19.8), (5, -38), (-26.6, -27.6)],
        8, 1, "MATRIXIO-SOUND",
    ),
    "pepper": KnownDevice([(-26.7, 34.3), (-26.7, -34.3), (31.3, 34.3), (31.3, -34.3)], 4),
    BEHIND_THE_EAR: KnownDevice([(-4, 89), (-4, -89), (-19, 89), (-19, -89)], 4),  # typical: no network reads these
}  # fmt: skip
# Cards that other products share, for which rtloc has no sourced positions.
_SHARED_CARDS = {"seeed-8mic-voicecard": "the 4-Mic Linear kit"}


def known_microphones(name: str) -> Microphones:
    """Describe one of `DEVICES`."""
    device = DEVICES[name]
    microphones = Microphones.from_positions(np.array(device.millimetres) / 1000, name)
    channels = tuple(range(device.first_channel, device.first_channel + len(microphones)))
    return replace(microphones.on_channels(channels, device.channel_count), behind_the_ear=name == BEHIND_THE_EAR)


def recognise(card: str, channel_count: int) -> list[str]:
    """List what a sound card may be. Only a single answer settles its geometry.

    A card with too few channels runs a firmware that gives no raw microphones, and is not listed.
    """
    names = [
        name
        for name, device in DEVICES.items()
        if device.card and device.card.casefold() in card.casefold() and channel_count >= device.channel_count
    ]
    return names + [_SHARED_CARDS[DEVICES[name].card] for name in names if DEVICES[name].card in _SHARED_CARDS]
