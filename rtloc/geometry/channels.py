"""Which channels of a file or a device are the microphones."""

from rtloc.errors import RtlocError
from rtloc.geometry.known_devices import DEVICES
from rtloc.geometry.microphones import Microphones


def channel_advice(available: int, microphones: Microphones | None) -> str:
    """End a sentence that says how many channels a stream has, when that is not what its microphones give."""
    if microphones is None:
        example = next((name for name, device in DEVICES.items() if device.channel_count == available), "FILE.csv")
        return (
            f". To locate with an array, say which microphones they are, for example --microphones {example}. "
            "If two of them are ears, choose those with --channels"
        )
    remedy = "Choose theirs with --channels" if available >= len(microphones) else "Check --microphones"
    return f", but the microphones ({microphones.name}) come in {microphones.channel_count}. {remedy}"


def checked_channels(
    name: str, available: int, channels: tuple[int, ...] | None, microphones: Microphones | None
) -> tuple[int, ...]:
    """Return the channels that were chosen from the stream called `name`, or else the microphones' usual ones."""
    usual = microphones.channels if microphones else (1, 2)
    if channels is None and max(usual) > available:
        raise RtlocError(f"{name} has {available} channels{channel_advice(available, microphones)}")
    chosen = tuple(channels or usual)
    if len(set(chosen)) != len(chosen) or len(chosen) != len(usual) or not all(1 <= n <= available for n in chosen):
        count = len(usual) if len(usual) > 2 else "two"
        raise RtlocError(f"{name} has channels 1 to {available}. Choose {count} different ones, not {chosen}")
    return chosen
