"""The hearing aid, live: the audio path in the device's callback, and the side chain in another process."""

from __future__ import annotations

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from rtloc.aid.audio_path import AudioPath, Function
from rtloc.aid.controls import Audiogram, Controls, ceiling_of
from rtloc.aid.exchange import HISTORY
from rtloc.aid.filter_design import delay_at
from rtloc.aid.session import SessionWriter, describe_setup
from rtloc.dsp.channel_correction import Mend, Mender
from rtloc.errors import RtlocError
from rtloc.grid import HOPS_PER_SECOND, Floats
from rtloc.io.output import check_folder
from rtloc.live.aid.duplex import DuplexSource, choose_output
from rtloc.live.aid.side_process import SideProcess
from rtloc.live.devices import choose_device, list_devices
from rtloc.live.listener import Stream
from rtloc.localization.estimates import Estimates
from rtloc.localization.summary import direction
from rtloc.model.model import Model, ModelLike

_SWITCH_INTERVAL = 2e-4  # seconds for which other threads may keep the callback waiting for the GIL
_SHOWN_SECONDS = 0.5  # for which a display shows that the limiter has worked
_DIED = "the side chain has stopped, so the filters no longer change"


class LiveAid(Stream, Controls):
    """The running aid, from `rtloc.wear`. Set its controls as on `HearingAid`; iterate over it for the `Estimates`."""

    redraw = 0.25  # drawing competes with the audio callback

    def __init__(self, source: DuplexSource, side: SideProcess, path: AudioPath, mend: Mend) -> None:
        Stream.__init__(self, source)
        Controls.__init__(self, side.exchange.controls)
        self._side, self.path = side, path
        self._mender = Mender(mend, source.sample_rate)
        self._limiting_until = 0.0
        source.connect(self._process)
        self.latency = delay_at(source.sample_rate) / source.sample_rate
        """Seconds that the aid adds to the device's own round trip."""
        self.session: SessionWriter | None = None
        self.side_chain_died = False

    def _process(self, heard: Floats, played: Floats) -> None:
        heard = self._mender.process(heard)
        self._side.feed(heard)
        self.path.process(heard, played)

    @property
    def late(self) -> int:
        """Hops whose filters came after their first sample. While it is 0, the output is what a file would give."""
        return int(self.path.state["late"][0])

    @property
    def limiting_db(self) -> float:
        """By how many dB the limiter lowers the sound at this moment; 0 when it does not."""
        return self.path.limiting_db

    def notes(self) -> list[str]:
        held = "following" if self.hold_azimuth is None else f"holding {direction(self.hold_azimuth)}"
        return [
            f"aid         strength {self.strength:.1f}, {held}, gain {'on' if self.audiogram else 'off'}, "
            f"{self.late} late, {self.source.overflows} xruns",
            f"ceiling     {self.path.ceiling_dbfs:g} dBFS{', LIMITING' * (self.health.seconds < self._limiting_until)}",
        ]

    def steps(self) -> Iterator[Estimates]:
        rate, health, exchange = self.source.sample_rate, self.health, self._side.exchange
        done, spent, limited = 0, 0.0, 0.0
        for both, start, arrival in self.source.blocks():
            self._clock.observe(start + len(both), arrival)
            health.seconds, health.lost = (start + len(both)) / rate, self._clock.lost / rate
            health.dropped = int(self._side.counts["skipped"][0]) / HOPS_PER_SECOND
            hops, done = exchange.hops_after(done)
            estimates = exchange.estimates(hops)
            before, spent = spent, float(self._side.counts["spent"][0])
            self._watch(both[:, :2], estimates, spent - before)
            if not self.side_chain_died and not self._side.alive:
                self.side_chain_died = True
                logging.getLogger("rtloc").warning(_DIED)
            if (now_limited := self.path.limited_seconds) > limited:
                limited, self._limiting_until = now_limited, health.seconds + _SHOWN_SECONDS
            if self.session:
                self.session.add_audio(both, start)
                self.session.add_controls(estimates.time, exchange.applied[hops % HISTORY])
                self.session.add_estimates(estimates, self.late)
            self.audio, self.epoch = both[:, :2], self._wall_clock.at(arrival) - health.seconds
            yield estimates


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep Python from holding up the callback: with long turns for other threads, or by searching old objects."""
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
    channels: tuple[int, int] | None = None,
    output_channels: tuple[int, int] | None = None,
    sample_rate: int | None = None,
    block_size: int | None = None,
    model: ModelLike = None,
    strength: float = 1.0,
    hold_azimuth: float | None = None,
    audiogram: Audiogram | None = None,
    ceiling_dbfs: float | None = None,
    ceiling_spl: float | None = None,
    full_scale_spl: float | None = None,
    function: Function | None = None,
    mend: Mend | None = None,
    check_channels: bool = True,
    record: str | os.PathLike[str] | None = None,
) -> Iterator[LiveAid]:
    """Run the aid from microphones to closed earphones: `with rtloc.wear() as aid: for estimates in aid: ...`

    The sound does not wait for your loop, but faults are raised and `record` is written only while it runs. It starts
    a process, so a script must call it under `if __name__ == "__main__"`. Arguments are `listen`'s and `HearingAid`'s.

    Args:
        output_device, output_channels: the earphones. By default they are on the input device if you named
            one, and else they are the system's output.
        block_size: frames a callback; 64 at 48 kHz by default.
        record: a new folder to keep the input, the output, the estimates and the controls in.
    """
    ceiling, loaded = ceiling_of(ceiling_dbfs, ceiling_spl, full_scale_spl), Model.load(model)
    mend = mend or Mend()
    loaded.require("aid", "the hearing aid")
    if record is not None:
        check_folder(Path(record))
    microphones = choose_device(device, list_devices(host_api))
    devices = microphones, choose_output(output_device, microphones, named=device is not None)
    source = DuplexSource(devices, channels or (1, 2), output_channels or (1, 2), sample_rate, block_size)
    side = SideProcess(loaded, source.sample_rate, source.block_size, check_channels)
    path = AudioPath(side.exchange, ceiling, function)
    live_aid = LiveAid(source, side, path, mend)
    live_aid.set(strength, hold_azimuth, audiogram)
    with ExitStack() as stack:
        stack.callback(side.close)
        side.start()
        first = side.exchange.applied[:1].copy()
        stack.enter_context(_undisturbed())
        stack.callback(source.close)
        source.start()
        if record is not None:  # only now, so that a device that does not open leaves no folder behind
            about = describe_setup(loaded, ceiling, check_channels, mend)
            about |= {"device": source.name, "block_size": source.block_size}
            live_aid.session = SessionWriter(Path(record), source.sample_rate, about)
            stack.callback(live_aid.session.close)
            live_aid.session.add_controls(np.zeros(1), first)
        yield live_aid
    if live_aid.side_chain_died:
        raise RtlocError(f"the side chain stopped after {side.exchange.latest[0] / HOPS_PER_SECOND:.1f} s")
