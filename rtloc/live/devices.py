"""Finding a device through PortAudio."""

from dataclasses import dataclass
from typing import Any

from rtloc.errors import RtlocError

# Windows offers each device through four host APIs. Its default, MME, buffers 90 ms each way.
_WASAPI = "Windows WASAPI"


@dataclass(frozen=True)
class Device:
    """A device's inputs, or its outputs."""

    number: int
    name: str
    host_api: str
    channels: int
    sample_rate: int
    default: bool

    def shares_hardware(self, other: Device) -> bool:
        """Decide whether two devices are the input and the output of one piece of hardware.

        Windows names those "Microphone (X)" and "Speakers (X)", and its MME cuts names short.
        """
        if not self.host_api.startswith(("Windows", "MME")):
            return self.name == other.name
        ours, theirs = (device.name.partition("(")[2] for device in (self, other))
        return bool(ours and theirs) and (ours.startswith(theirs) or theirs.startswith(ours))

    def host_settings(self) -> Any:
        """Return the extra settings for its host API. Unlike the others, WASAPI converts formats only if asked."""
        return portaudio().WasapiSettings(auto_convert=True) if self.host_api == _WASAPI else None

    def __str__(self) -> str:
        return f"{self.number} {self.name} ({self.host_api})"


def columns_for(channels: tuple[int, ...]) -> slice | list[int]:
    """Convert channel numbers to an index of columns. For two it is a slice, which is quicker in an audio callback."""
    if len(channels) != 2:
        return [number - 1 for number in channels]
    left = channels[0] - 1
    step = channels[1] - channels[0]
    return slice(left, left + 2 * step if left + 2 * step >= 0 else None, step)


def portaudio() -> Any:
    """Import and return the sounddevice module."""
    try:
        import sounddevice
    except OSError as error:
        raise RtlocError(
            "live audio needs the PortAudio library. Install the package libportaudio2 (Debian, Ubuntu) or portaudio "
            "(Fedora, Arch, conda); commands on files work without it"
        ) from error
    except Exception as error:  # PortAudioError cannot be named here, because its module failed to load
        raise RtlocError(f"PortAudio did not start: {error}. Check the sound server") from error
    return sounddevice


def list_devices(host_api: str | None = None, kind: str = "input") -> list[Device]:
    """List the devices of a `kind`, "input" or "output". `host_api` keeps only host APIs with that in their name."""
    sounddevice = portaudio()
    apis = sounddevice.query_hostapis()
    chosen = [api for api in apis if (host_api or "").lower() in api["name"].lower()]
    if not chosen:
        raise RtlocError(f"no host API matches {host_api!r}. There are: {', '.join(api['name'] for api in apis)}")
    preferred = [api for api in chosen if api["name"] == _WASAPI] or (chosen if host_api else [])
    default = preferred[0][f"default_{kind}_device"] if preferred else sounddevice.default.device[kind]
    return [
        Device(
            number,
            found["name"],
            apis[found["hostapi"]]["name"],
            found[f"max_{kind}_channels"],
            round(found["default_samplerate"]),
            number == default,
        )
        for number, found in enumerate(sounddevice.query_devices())
        if found[f"max_{kind}_channels"] and apis[found["hostapi"]] in chosen
    ]


def require_any(devices: list[Device], kind: str = "input") -> None:
    """Refuse to go on without a device."""
    if not devices:
        raise RtlocError(f"there is no {kind} device. Plug one in, or try rtloc live --input FILE or rtloc aid FILE")


def choose_device(wanted: int | str | None, devices: list[Device], kind: str = "input") -> Device:
    """Choose the device whose number, name or part of a name is `wanted`. None chooses the default device."""
    require_any(devices, kind)
    text = str(wanted).casefold()
    if wanted is None:
        matches = [device for device in devices if device.default] or devices
    elif text.isdecimal():
        matches = [device for device in devices if device.number == int(text)]
    else:
        matches = [device for device in devices if text in device.name.casefold()]
        matches = [device for device in matches if device.host_api == _WASAPI] or matches
        matches = [device for device in matches if text == device.name.casefold()] or matches
    if not matches:
        raise RtlocError(f"no {kind} device matches {wanted!r}. There are: {'; '.join(map(str, devices))}")
    if len(matches) > 1:
        raise RtlocError(f"several devices match. Choose one by its number: {'; '.join(map(str, matches))}")
    return matches[0]
