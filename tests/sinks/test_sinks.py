"""The schema of the output, and the fan-out to sinks that are slow or fail."""

import csv
import io
import json
import threading

import numpy as np
import pytest

import rtloc
from rtloc.demo import CLIP
from rtloc.live.display.view import View
from rtloc.live.fan_out import fan_out
from rtloc.localization.schema import FIELDS, as_numbers, columns_of
from rtloc.sinks import lines
from rtloc.sinks.sink import ReaderLeft, Sink
from scripts.support.helpers import RATE, clip


def test_every_format_holds_the_values_of_the_estimates():
    hops = rtloc.locate(clip()[:RATE], RATE)
    objects = [json.loads(line) for line in lines.json_lines(hops, "extra", ["0"] * 100).splitlines()]
    rows = list(csv.DictReader(io.StringIO(lines.csv_header("extra") + lines.csv_lines(hops, ["0"] * 100))))
    numbers = dict(zip(columns_of(FIELDS), as_numbers(hops.records, FIELDS).T, strict=True))
    assert ",".join(rows[0]) == "time,azimuth,confidence,active,talker_1,talker_2,talker_3,condition,extra"
    for field in FIELDS:
        expected, in_json = getattr(hops, field.name), [each[field.name] for each in objects]
        if field.labels:
            assert in_json == [row[field.name] for row in rows] == expected.tolist()
            continue
        in_csv = [[json.loads(row[column] or "null") for column in field.columns] for row in rows]
        for values in (in_json, in_csv, np.transpose([numbers[column] for column in field.columns])):
            actual = np.array(values, float).reshape(expected.shape)
            np.testing.assert_allclose(actual, expected, atol=0.51 * 10**-field.decimals)


class Collector(Sink):
    name = "the collector"

    def __init__(self, on_write=lambda: None):
        self.times, self.closed, self._on_write = [], 0, on_write

    def write(self, update):
        self.times += update.estimates.time.tolist()
        self._on_write()

    def close(self):
        self.closed += 1


def raising(error):
    def on_write():
        raise error

    return Collector(on_write)


def run(sinks, seconds, keep_going=False):
    with rtloc.listen(input=CLIP) as live:
        fan_out(live, View(), sinks, seconds, keep_going)
    return live


def test_stuck_sink_and_one_whose_reader_left_hold_up_no_other(monkeypatch, caplog):
    monkeypatch.setattr("rtloc.live.live_localizer.MAX_LAG_SECONDS", 1e6)
    monkeypatch.setattr("rtloc.live.clock._JITTER_SECONDS", 1e6)
    release = threading.Event()
    stuck, left, sound = Collector(release.wait), raising(ReaderLeft), Collector()
    run([stuck, left, sound], 1.5)
    assert (len(stuck.times), len(left.times), left.closed, sound.closed) == (1, 1, 1, 1)
    release.set()
    np.testing.assert_allclose(sound.times, np.arange(1, 151) / 100)
    assert caplog.text.count("the collector was read too slowly") == 1


def test_stream_ends_with_its_last_reader_unless_it_is_to_keep_going():
    assert run([raising(ReaderLeft)], 8).health.seconds < 8
    assert run([raising(ReaderLeft)], 0.5, keep_going=True).health.seconds >= 0.5


def test_sink_that_fails_is_named_and_all_are_closed():
    sinks = [raising(OSError(28, "No space left on device")), Collector()]
    with pytest.raises(rtloc.RtlocError, match=r"the collector failed: .*No space left"):
        run(sinks, 8)
    assert [sink.closed for sink in sinks] == [1, 1]
