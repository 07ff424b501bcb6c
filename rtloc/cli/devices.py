"""`rtloc devices`."""

from rtloc.cli.options import HostApiOption
from rtloc.cli.terminal import hush_libraries, table


def devices(host_api: HostApiOption = None) -> None:
    """List the input devices, then the output devices.

    Example: rtloc devices --host-api jack
    """
    from rtloc.live.devices import choose_device, list_devices

    hush_libraries()
    found = {kind: list_devices(host_api, kind) for kind in ("input", "output")}
    if not found["input"]:
        choose_device(None, [])  # says that there is none
    for kind, each in found.items():
        rows = [
            [
                f"{device.number:>2} {device.name}",
                device.host_api,
                str(device.channels),
                str(device.sample_rate),
                ", ".join(["default"] * device.default + ["mono: too few channels"] * (device.channels < 2)),
            ]
            for device in each
        ]
        print("\n" * (kind == "output") + table([[f"{kind} device", "host API", "channels", "Hz", ""], *rows]))
