"""Estimates as a Lab Streaming Layer (LSL) stream."""

import logging
import time

from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.grid import HOPS_PER_SECOND
from rtloc.localization.schema import Fields, as_numbers, columns_of
from rtloc.sinks.sink import Sink, Update


class LslSink(Sink):
    """Offers each hop as a sample, stamped with the LSL time at which it was captured."""

    name = "LSL"

    def __init__(self, stream_name: str, fields: Fields) -> None:
        self._fields = fields
        columns = columns_of(fields)
        require("lsl")
        try:
            import pylsl
        except RuntimeError as error:
            raise RtlocError("pylsl cannot find liblsl. Install that library, or set PYLSL_LIB to it") from error
        if not stream_name:
            raise RtlocError("--lsl needs a name for the stream, for example --lsl rtloc")
        source = f"rtloc {stream_name}"
        info = pylsl.StreamInfo(stream_name, "Azimuth", len(columns), HOPS_PER_SECOND, pylsl.cf_double64, source)
        info.set_channel_labels(columns)
        self._outlet = pylsl.StreamOutlet(info, max_buffered=10)
        self._lsl_clock = pylsl.local_clock
        message = "the LSL stream %s listens on every network interface, open to anyone there"
        logging.getLogger("rtloc").warning(message, stream_name)

    def write(self, update: Update) -> None:
        epoch = update.epoch - time.time() + self._lsl_clock()
        samples = as_numbers(update.estimates.records, self._fields).tolist()
        for sample, seconds in zip(samples, update.estimates.time, strict=True):
            self._outlet.push_sample(sample, epoch + seconds)

    def close(self) -> None:
        del self._outlet  # pylsl has no other way to end a stream
