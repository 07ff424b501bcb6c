"""`rtloc devices`."""

from rtloc.cli.options import HostApiOption
from rtloc.cli.terminal import hush_libraries, table


def devices(host_api: HostApiOption = None) -> None:
    """List the input devices."""
    from rtloc.live.devices import choose_device, list_devices

    hush_libraries()
    found = list_devices(host_api)
    if not found:
        choose_device(None, found)  # says that there is none
    rows = [
        [
            f"{device.number:>2} {device.name}",
            device.host_api,
            str(device.channels),
            str(device.sample_rate),
            ", ".join(["default"] * device.default + ["mono: cannot serve"] * (device.channels < 2)),
        ]
        for device in found
    ]
    print(table([["device", "host API", "channels", "Hz", ""], *rows]))
