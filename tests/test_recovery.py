"""Interrupts, second threads and damaged caches end in an error or in nothing, never in a broken engine."""

import itertools
import linecache
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest

import rtloc
from rtloc.aid import exchange, fir_filter
from rtloc.evaluation.quality import sdr
from rtloc.jit import fence
from rtloc.jit.compile import _OPTIONS
from scripts.support.helpers import RATE, talker
from tests.aid.test_hearing_aid import scene


def interrupted_at(line, call):
    """Raise KeyboardInterrupt as the package reaches its so-manyth line. False if the call ends before that."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].startswith("rtloc"):
            return None
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        leaving_the_lock = "with refuse_if_held" in text and frame.f_locals["self"]._lock.locked()
        if event == "line" and not leaving_the_lock and next(lines) == line:  # Python takes no signal just there
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("rate", [16000, 22050])
def test_localizer_goes_on_after_an_interrupt_at_any_line(rate):
    localizer, audio = rtloc.Localizer(rate), talker(30)
    for line in itertools.count():
        if not interrupted_at(line, lambda: localizer.process(audio[:700])):
            break
    assert line > 30
    localizer.process(audio[:1])
    result = localizer.process(np.resize(audio, (3 * rate, 2)))
    assert len(result) == 300
    np.testing.assert_allclose(np.diff(result.time), 0.01)
    assert result.overall_azimuth == pytest.approx(rtloc.locate(audio, rate).overall_azimuth, abs=3)


def test_aid_goes_on_with_its_filters_on_time_after_an_interrupt_at_any_line():
    aid, (target, audio) = rtloc.HearingAid(RATE), scene()
    for line in itertools.count():
        if not interrupted_at(line, lambda: aid.process(audio[:330])):
            break
    assert line > 60
    out = aid.process(audio)
    assert aid.path.state["frames"][0] // 160 == aid.exchange.latest[0]
    undisturbed = rtloc.HearingAid(RATE).process(audio)
    assert sdr(target[2 * RATE :], out[2 * RATE :]) > sdr(target[2 * RATE :], undisturbed[2 * RATE :]) - 1.5


@pytest.mark.parametrize("kind", [rtloc.Localizer, rtloc.HearingAid])
def test_second_thread_is_refused(kind):
    stream, audio, refusals = kind(RATE), np.tile(talker(30), (3, 1)), []

    def work():
        for _ in range(20):
            try:
                stream.process(audio)
            except rtloc.RtlocError as error:
                refusals.append(str(error))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(refusals) == {
        f"this {kind.__name__} is already in a call. Use it from one thread at a time, or make one for each"
    }
    stream.reset()
    after, fresh = stream.process(audio), kind(RATE).process(audio)
    np.testing.assert_array_equal(getattr(after, "posterior", after), getattr(fresh, "posterior", fresh))


def test_kernel_anywhere_is_compiled_again_when_a_constant_elsewhere_changes(tmp_path):
    package = shutil.copytree(Path(rtloc.__file__).parent, tmp_path / "rtloc", ignore=shutil.ignore_patterns("__py*"))
    source = (
        "from rtloc.jit.compile import kernel\nfrom rtloc.io.constant import VALUE\n@kernel\ndef get(): return VALUE\n"
    )
    (package / "aid" / "probe.py").write_text(source)
    code = "from rtloc.aid.probe import get; print(get(), sum(get.stats.cache_hits.values()))"
    for value, cache_hits in ((1, 0), (1, 1), (20, 0)):
        (package / "io" / "constant.py").write_text(f"VALUE = {value}\n")
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
        assert printed.split() == [str(value), str(cache_hits)]


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeros in the middle": lambda content: (
        content[: len(content) // 8] + bytes(300) + content[len(content) // 8 + 300 :]
    ),
}


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_kernel_cache_is_made_again(tmp_path, pattern, damage):
    code = (
        "import numpy; import rtloc.localization.directions as r; "
        "print(r.best_azimuth(numpy.eye(37)[24]), sum(r._best_azimuth.stats.cache_hits.values()))"
    )

    def azimuth_and_hits():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True
        ).stdout.split()

    assert azimuth_and_hits() == ["30.0", "0"]
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert azimuth_and_hits() == ["30.0", "0"]
    assert azimuth_and_hits() == ["30.0", "1"]


@pytest.mark.parametrize("kernel", [exchange._post, fir_filter.filter_block, fence.publish, fence.acquire])
def test_exchange_between_processes_is_fenced(kernel):
    rtloc.HearingAid(RATE)
    fence.publish(np.zeros(1, np.int64), fence.acquire(np.zeros(1, np.int64)))
    fresh = numba.njit(kernel.signatures[0], **_OPTIONS)(kernel.py_func)  # cached code cannot be inspected
    assert "fence seq_cst" in fresh.inspect_llvm(kernel.signatures[0])
