"""Finding an input device through PortAudio."""

from dataclasses import dataclass
from typing import Any

from rtloc.errors import RtlocError


@dataclass(frozen=True)
class Device:
    """A device with inputs."""

    number: int
    name: str
    host_api: str
    channels: int
    sample_rate: int
    default: bool

    def __str__(self) -> str:
        return f"{self.number} {self.name} ({self.host_api})"


def portaudio() -> Any:
    """The sounddevice module."""
    try:
        import sounddevice
    except OSError as error:
        raise RtlocError(
            "live audio needs the PortAudio library. Install the package libportaudio2 (Debian, Ubuntu) or portaudio "
            "(Fedora, Arch, conda); commands on files work without it"
        ) from error
    except Exception as error:  # its own PortAudioError, whose module has just failed to load
        raise RtlocError(f"PortAudio did not start: {error}. Check the sound server") from error
    return sounddevice


def list_devices(host_api: str | None = None) -> list[Device]:
    """The devices with inputs, of all host APIs or of those with `host_api` in their name."""
    sounddevice = portaudio()
    apis = sounddevice.query_hostapis()
    chosen = [api for api in apis if (host_api or "").lower() in api["name"].lower()]
    if not chosen:
        raise RtlocError(f"no host API matches {host_api!r}. There are: {', '.join(api['name'] for api in apis)}")
    default = chosen[0]["default_input_device"] if host_api else sounddevice.default.device[0]
    return [
        Device(
            number,
            found["name"],
            apis[found["hostapi"]]["name"],
            found["max_input_channels"],
            round(found["default_samplerate"]),
            number == default,
        )
        for number, found in enumerate(sounddevice.query_devices())
        if found["max_input_channels"] and apis[found["hostapi"]] in chosen
    ]


def choose_device(wanted: int | str | None, devices: list[Device]) -> Device:
    """The default device, or the one with this number, this name, or this as part of its name."""
    if not devices:
        raise RtlocError("there is no input device. Plug one in, or try rtloc live --input FILE")
    text = str(wanted).casefold()
    if wanted is None:
        matches = [device for device in devices if device.default] or devices
    elif text.isdecimal():
        matches = [device for device in devices if device.number == int(text)]
    else:
        matches = [device for device in devices if text in device.name.casefold()]
        matches = [device for device in matches if text == device.name.casefold()] or matches
    if not matches:
        raise RtlocError(f"no input device matches {wanted!r}. There are: {'; '.join(map(str, devices))}")
    if len(matches) > 1:
        raise RtlocError(f"several devices match. Choose one by its number: {'; '.join(map(str, matches))}")
    return matches[0]
