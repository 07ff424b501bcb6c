"""`rtloc devices`."""

from typing import TYPE_CHECKING

from rtloc.cli.options import HostApiOption
from rtloc.cli.terminal import hush_libraries, table

if TYPE_CHECKING:
    from rtloc.live.devices import Device


def devices(host_api: HostApiOption = None) -> None:
    """List the input and output devices.

    If rtloc knows a device's microphones, the last column shows the name to give to --microphones.

    Example: rtloc devices --host-api jack
    """
    from rtloc.live.devices import list_devices, require_any

    hush_libraries()
    found = {kind: list_devices(host_api, kind) for kind in ("input", "output")}
    require_any(found["input"])
    for kind, each in found.items():
        rows = [
            [
                f"{device.number:>2} {device.name}",
                device.host_api,
                str(device.channels),
                str(device.sample_rate),
                _notes(device, kind),
            ]
            for device in each
        ]
        print("\n" * (kind == "output") + table([[f"{kind} device", "host API", "channels", "Hz", ""], *rows]))


def _notes(device: Device, kind: str) -> str:
    from rtloc.geometry.known_devices import recognise

    names = recognise(device.name, device.channels) if kind == "input" else []
    notes = ["default"] * device.default + ["mono: too few channels"] * (device.channels < 2)
    return ", ".join(notes + [" or ".join(names)] * bool(names))
