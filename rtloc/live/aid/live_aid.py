"""The hearing aid, live: the audio path in the device's callback, and the side chain in another process."""

from __future__ import annotations  # so that help() shows the types by their short names

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rtloc.aid.base import Aid
from rtloc.aid.exchange import HISTORY, Exchange
from rtloc.aid.session import SessionWriter, describe_setup
from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.errors import RtlocError
from rtloc.frontend.microphones import MicrophonesLike, resolve_microphones
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.io.output import check_folder
from rtloc.live.aid.duplex import DuplexSource, choose_output
from rtloc.live.aid.side_process import SideProcess
from rtloc.live.devices import choose_device, list_devices
from rtloc.live.stream import Stream
from rtloc.localization.estimates import Estimates
from rtloc.localization.summary import direction
from rtloc.model.model import Model

_SWITCH_INTERVAL = 2e-4  # seconds for which other threads may keep the callback waiting for the GIL
_LIMITING_SHOWN_SECONDS = 0.5  # a display shows LIMITING for this long after the limiter has lowered the gain
_SIDE_CHAIN_DIED = "the side chain has stopped, so the aid no longer enhances"


class LiveAid(Stream, Aid):
    """The running aid, from `rtloc.wear`. Set its controls as on `HearingAid`; iterate over it for the `Estimates`."""

    redraw = 0.25  # drawing competes with the audio callback

    source: DuplexSource

    def __init__(self, source: DuplexSource, mend: Mend, **options: Any) -> None:
        Stream.__init__(self, source)
        Aid.__init__(self, source.sample_rate, microphones=source.microphones and source.microphones.alone(), **options)
        self._corrector = ChannelCorrector(mend, source.sample_rate, len(source.channels))
        self._limiting_until = 0.0
        self.session: SessionWriter | None = None
        self.side_chain_died = False
        source.connect(self._process)

    def _set_up_side_chain(self) -> Exchange:
        self.side_process = SideProcess(self.setup, self.sample_rate, self.source.block_size)
        return self.side_process.exchange

    def _process(self, recorded: Floats, played: Floats) -> None:
        recorded = self._corrector.process(recorded)
        self.side_process.feed(recorded)
        self.path.process(recorded, played)

    @property
    def late(self) -> int:
        """The number of hops whose filters came too late. While it is 0, the output is the same as for a file."""
        return int(self.path.state["late"][0])

    def mark(self, label: str) -> None:
        """Put a marker in the recorded session, at the latest audio block. It is safe from any thread."""
        if not self.session:
            raise RtlocError("a marker needs a recorded session. Give --record FOLDER, or record= in Python")
        self.session.add_marker(label, int(self.path.state["frames"][0]) / self.sample_rate)

    def notes(self) -> list[str]:
        held = "following" if self.hold_azimuth is None else f"holding {direction(self.hold_azimuth)}"
        return [
            f"aid         strength {self.strength:.1f}, {held}, gain {'on' if self.audiogram else 'off'}, "
            f"{self.late} late, {self.source.overflows} xruns",
            f"ceiling     {self.path.ceiling_dbfs:g} dBFS{', LIMITING' * (self.health.seconds < self._limiting_until)}"
            + f", {self.howling_db:.0f} dB down against HOWLING" * (self.howling_db >= 1),
        ]

    def steps(self) -> Iterator[Estimates]:
        rate = self.source.sample_rate
        health = self.health
        exchange = self.exchange
        last_hop = 0
        spent = 0.0  # the side chain's compute time so far, in seconds
        limited_seconds = 0.0
        for input_and_output, start, arrival in self.source.blocks():
            self._clock.observe(start + len(input_and_output), arrival)
            health.seconds = (start + len(input_and_output)) / rate
            health.lost = self._clock.lost / rate
            health.dropped = int(self.side_process.counts["skipped"][0]) / HOPS_PER_SECOND
            hops, last_hop = exchange.hops_after(last_hop)
            estimates = exchange.estimates(hops)
            spent_before = spent
            spent = float(self.side_process.counts["spent"][0])
            self._monitor(input_and_output[:, :-2], estimates, spent - spent_before)
            if not self.side_chain_died and not self.side_process.alive:
                self.side_chain_died = True
                logging.getLogger("rtloc").warning(_SIDE_CHAIN_DIED)
            if (now_limited := self.path.limited_seconds) > limited_seconds:
                limited_seconds = now_limited
                self._limiting_until = health.seconds + _LIMITING_SHOWN_SECONDS
            self._report_howling()
            if self.session:
                self.session.add_audio(input_and_output, start)
                self.session.add_controls(estimates.time, exchange.applied[hops % HISTORY])
                self.session.add_estimates(estimates, self.late)
            self.audio = input_and_output[:, :-2]
            self._set_epoch(arrival)
            yield estimates


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep other threads and the garbage collector from holding the GIL long enough to delay the audio callback."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)


@contextmanager
def wear(
    device: int | str | None = None,
    output_device: int | str | None = None,
    *,
    host_api: str | None = None,
    microphones: MicrophonesLike = None,
    channels: tuple[int, ...] | None = None,
    output_channels: tuple[int, int] | None = None,
    sample_rate: int | None = None,
    block_size: int | None = None,
    mend: Mend | None = None,
    record: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Iterator[LiveAid]:
    """Run the aid from microphones to closed earphones: `with rtloc.wear() as aid: for estimates in aid: ...`

    The sound does not wait for your loop, but errors are raised and `record` is written only while you iterate.
    `wear` starts a process, so a script must call it under `if __name__ == "__main__"`. The arguments that are not
    listed here are as for `listen`, but a known device gets its microphones only by name.

    Args:
        output_device, output_channels: the earphones. By default they are on the input device if you named
            one, and else they are the system's output.
        block_size: the number of frames in each block; 64 at 48 kHz by default.
        record: a new folder in which to record the input, the output, the estimates and the controls.
        options: those of `HearingAid`, such as `model`, `strength`, `audiogram` and `ceiling_dbfs`.
    """
    mend = mend or Mend()
    if record is not None:
        check_folder(Path(record))
    options["model"] = Model.load(options.get("model"))
    chosen = resolve_microphones(microphones, options["model"])
    found = choose_device(device, list_devices(host_api))
    devices = found, choose_output(output_device, found, named=device is not None)
    source = DuplexSource(devices, channels, output_channels or (1, 2), sample_rate, block_size, chosen)
    live_aid = LiveAid(source, mend, **options)
    side = live_aid.side_process
    with ExitStack() as stack:
        stack.callback(side.close)
        side.start()
        first_controls = side.exchange.applied[:1].copy()
        stack.enter_context(_undisturbed())
        stack.callback(source.close)
        source.start()
        if record is not None:  # only now, so that a device that does not open leaves no folder behind
            about = describe_setup(live_aid, mend)
            about |= {"device": source.name, "block_size": source.block_size}
            live_aid.session = SessionWriter(Path(record), source.sample_rate, about, len(source.channels))
            stack.callback(live_aid.session.close)
            live_aid.session.add_controls(np.zeros(1), first_controls)
        yield live_aid
    if live_aid.side_chain_died:
        raise RtlocError(f"the side chain stopped after {side.exchange.latest[0] / HOPS_PER_SECOND:.1f} s")
