"""What Windows and macOS do otherwise, with their libraries' answers made up as their documentation describes them."""

import errno
import sys
from types import SimpleNamespace

import pytest

from rtloc import RtlocError
from rtloc.io import os_errors
from rtloc.live import devices
from rtloc.live.aid import remote
from rtloc.live.aid.duplex import choose_output

HOST_APIS = ["MME", "Windows DirectSound", "Windows WASAPI", "Windows WDM-KS"]
ENDPOINTS = [
    ("Microphone Array (Realtek(R) Audio)", "input"),
    ("Microphone (2- USB Audio Device)", "input"),
    ("Microphone (HD Webcam)", "input"),
    ("Speakers (Realtek(R) Audio)", "output"),
    ("Headphones (Realtek(R) Audio)", "output"),
    ("Speakers (2- USB Audio Device)", "output"),
]


@pytest.fixture
def windows(monkeypatch):
    """Each endpoint is input or output alone, and is listed once for each host API. MME cuts names at 31 letters."""
    found = [
        {"name": name[:31] if api == "MME" else name, "hostapi": number, "default_samplerate": 48000}
        | {"max_input_channels": 0, "max_output_channels": 0, f"max_{kind}_channels": 2}
        for number, api in enumerate(HOST_APIS)
        for name, kind in ENDPOINTS
    ]
    apis = [
        {"name": api, "default_input_device": 6 * number, "default_output_device": 6 * number + 3}
        for number, api in enumerate(HOST_APIS)
    ]
    default = SimpleNamespace(device={"input": 0, "output": 3})
    library = SimpleNamespace(
        query_hostapis=lambda: apis, query_devices=lambda: found, default=default, WasapiSettings=dict
    )
    monkeypatch.setattr(devices, "portaudio", lambda: library)


def microphones(wanted, host_api=None):
    return devices.choose_device(wanted, devices.list_devices(host_api))


def test_name_and_default_mean_the_low_latency_host_api(windows):
    assert str(microphones("usb")) == "13 Microphone (2- USB Audio Device) (Windows WASAPI)"
    assert str(microphones(None)) == "12 Microphone Array (Realtek(R) Audio) (Windows WASAPI)"
    assert microphones("usb").host_settings() == {"auto_convert": True}
    assert [microphones(*wanted).host_api for wanted in ((1,), ("usb", "mme"), (None, "mme"))] == ["MME"] * 3
    assert microphones(1).host_settings() is None


@pytest.mark.parametrize("host_api", [None, "mme", "directsound"])
def test_aid_plays_to_the_device_that_was_named(windows, host_api):
    named = microphones("usb", host_api)
    output = choose_output(None, named, named=True)
    assert (output.name, output.host_api) == ("Speakers (2- USB Audio Device)", named.host_api)


def test_aid_never_falls_back_to_the_loudspeakers(windows):
    for name, words in (("webcam", "no output of its own"), ("realtek", "several outputs")):
        with pytest.raises(RtlocError, match=f"{words}. Choose the earphones with --output-device"):
            choose_output(None, microphones(name), named=True)
    assert choose_output("headphones", microphones("webcam"), named=True).number == 16


def test_windows_keys_are_read_only_once_pressed_and_ctrl_c_stops(monkeypatch):
    keys, polls, stops = ["\x00", "K", "\x03"], [False, False, True, True], []
    console = SimpleNamespace(kbhit=lambda: polls.pop(0), getwch=lambda: keys.pop(0) if len(polls) < 2 else 1 / 0)
    monkeypatch.setitem(sys.modules, "msvcrt", console)
    controls = SimpleNamespace(audiogram=None, hold_azimuth=None, max_azimuth=90)
    keyboard = remote.Keyboard(controls, lambda: 10.0, lambda: stops.append(True))
    for _ in range(2):
        keyboard.press(remote.read_windows_key())
    assert (controls.hold_azimuth, stops) == (15, [True])


@pytest.mark.parametrize(("system", "left"), [("win32", True), ("linux", False)])
def test_closed_pipe_is_einval_on_windows(monkeypatch, system, left):
    monkeypatch.setattr(os_errors, "sys", SimpleNamespace(platform=system))
    assert os_errors.reader_left(OSError(errno.EINVAL, "Invalid argument")) == left
    assert not os_errors.reader_left(OSError(errno.EINVAL, "Invalid argument", "a?.wav"))
    assert os_errors.reader_left(BrokenPipeError())
