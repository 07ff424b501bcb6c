"""Threads, long streams, long silence, and damaged or absurd input under a memory cap."""

import json
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import pytest
import soundfile
from scipy import signal

from rtloc import HearingAid, Localizer, Model, locate, separate
from rtloc.io.prefetch import prefetch
from rtloc.model.model import SHIPPED
from scripts.support.helpers import RATE, assert_refused, clip, run, talker, write_sofa


def test_eight_streams_on_threads_with_one_model_give_what_each_gives_alone():
    model = Model.load(SHIPPED / "default")  # a fresh one, whose networks are still to be opened
    sounds = [
        talker(10 * number - 40, number % 2)[: 2 * RATE] + talker(60, 1 - number % 2)[: 2 * RATE] for number in range(8)
    ]

    def everything(audio):
        localizer, aid, blocks = Localizer(RATE, model), HearingAid(RATE, model), np.split(audio, 200)
        posteriors = [localizer.process(block).posterior for block in blocks]
        return posteriors, [aid.process(block) for block in blocks], separate(audio, RATE, model=model).sources

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(everything, sounds))
    np.testing.assert_equal(together, [everything(audio) for audio in sounds])


@pytest.mark.parametrize("rate", [16000, 22050])
def test_counters_of_a_week_long_stream_keep_the_times_and_the_result(rate):
    """`python -m bench.endurance` runs eight real hours."""
    audio, seconds = signal.resample_poly(clip()[: 4 * RATE], rate, RATE), 7 * 24 * 3600
    localizer = Localizer(rate)
    localizer.process(audio[:rate])
    localizer.front_end._progress[0] += seconds * 100
    late, early = localizer.process(audio[rate:]), locate(audio, rate)[100:]
    assert late.time - seconds == pytest.approx(early.time, abs=1e-8)
    assert np.abs(late.posterior - early.posterior).max() < 1e-3


def floats_in(value, seen):
    """Every array of floats that an object of rtloc's holds, however deep."""
    if id(value) in seen or isinstance(value, Model):
        return
    seen[id(value)] = value
    if isinstance(value, np.ndarray):
        for name in value.dtype.names or ():
            yield from floats_in(value[name], seen)
        if value.dtype.kind in "fc":
            yield from (value.real, value.imag)
    elif type(value).__module__.startswith("rtloc") and hasattr(value, "__dict__"):
        for part in vars(value).values():
            yield from floats_in(part, seen)


@pytest.mark.parametrize("method", ["aid", "tracker", "nmf", "apab"])
def test_minutes_of_digital_silence_leave_no_subnormal_numbers(method):
    stream = HearingAid(24000) if method == "aid" else Localizer(24000, method=method)
    stream.process(signal.resample_poly(talker(30), 3, 2))
    for seconds in (1, 2, 7, 20, 30, 120):
        stream.process(np.zeros((seconds * 24000, 2), np.float32))
        arrays = list(floats_in(stream, {}))
        assert len(arrays) > 50
        for array in arrays:
            assert not ((array != 0) & (abs(array) < np.finfo(array.dtype).tiny)).any(), (seconds, array.shape)


def test_jobs_come_in_order_with_their_faults_and_run_only_so_far_ahead():
    made = [0] * 4

    def work(job):
        for _ in range(10**6 if job == 2 else 3):
            made[job] += 1
            yield job
        if job == 1:
            raise KeyError

    results = prefetch(work, range(4), 2)
    assert list(next(results)) == [0, 0, 0]
    with pytest.raises(KeyError):
        list(next(results))
    results.close()
    assert made[2] < 70
    assert made[3] == 0


def capped(*arguments):
    import resource

    return run(*arguments, timeout=60, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)))


def wav_header(channels, rate, size):
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, rate, 0, 2 * channels % 65536, 16)
    return struct.pack("<4sI4s", b"RIFF", 2**32 - 1, b"WAVE") + form + struct.pack("<4sI", b"data", size)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space as Linux does")
class TestUnderTwoGigabytes:
    def test_good_input_works(self, tmp_path):
        soundfile.write(tmp_path / "good.wav", signal.resample_poly(np.tile(clip(), (2, 1)), 12, 1), 192000)
        for command, *rest in (
            ["locate"],
            ["aid", "--output", tmp_path / "a.wav"],
            ["separate", "--sources", 4, "--output", tmp_path / "s"],
        ):
            result = capped(command, tmp_path / "good.wav", *rest)
            assert result.returncode == 0, result.stderr

    def test_damaged_audio(self, tmp_path):
        noise = np.random.default_rng(0).bytes(4000)
        contents = [b"", noise, wav_header(2, 2**31 - 1, 4000) + noise, wav_header(2, 1, 4000) + noise]
        contents += [
            wav_header(65535, RATE, 4000) + noise,
            wav_header(0, RATE, 4000) + noise,
            wav_header(2, RATE, 2**32 - 9),
        ]
        paths = [tmp_path / f"{number}.wav" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        result = capped("locate", *paths)
        assert (result.returncode, result.stdout) == (1, "")
        assert [line.split()[1] for line in result.stderr.splitlines()] == list(map(str, paths))
        for command in ("aid", "separate"):
            assert_refused(capped(command, paths[2], "--output", tmp_path / "out.wav"), "Hz")
        assert sorted(tmp_path.iterdir()) == paths

    def test_damaged_sofa(self, tmp_path, own_data):
        good = write_sofa(tmp_path / "good.sofa", range(-90, 91, 5))
        (tmp_path / "cut.sofa").write_bytes(good.read_bytes()[:5000])
        with netCDF4.Dataset(good) as old, netCDF4.Dataset(tmp_path / "vast.sofa", "w") as new:
            new.setncatts(old.__dict__)
            for name, size in old.dimensions.items():
                new.createDimension(name, 10**9 if name == "N" else len(size))
            for name, stored in old.variables.items():
                made = new.createVariable(name, stored.dtype, stored.dimensions, zlib=True)
                made.setncatts(stored.__dict__)
                if name != "Data.IR":
                    made[:] = stored[:]
        for name in ("cut.sofa", "vast.sofa"):
            assert_refused(
                capped("evaluate", "--data", own_data, "--rooms", tmp_path / name, "--output", tmp_path / "o"), name
            )

    @pytest.mark.parametrize("damage", ["vast array", "vast file", "deep manifest"])
    def test_damaged_model(self, tmp_path, damage):
        import hashlib
        import zipfile

        folder = shutil.copytree(SHIPPED / "default", tmp_path / "model")
        if damage == "vast array":  # it claims 2.5 GB, and packs 100 MB of zeros into less than one
            with (
                zipfile.ZipFile(folder / "arrays.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed,
                packed.open("nmf.npy", "w", force_zip64=True) as file,
            ):
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f4", "fortran_order": False, "shape": (2 * 10**7, 32)}
                )
                for _ in range(10):
                    file.write(bytes(10**7))
            manifest = json.loads((folder / "manifest.json").read_text())
            manifest["sha256"]["arrays.npz"] = hashlib.sha256((folder / "arrays.npz").read_bytes()).hexdigest()
            (folder / "manifest.json").write_text(json.dumps(manifest))
        elif damage == "vast file":
            subprocess.run(["truncate", "--size", "50G", folder / "bands.onnx"], check=True)
        else:
            (folder / "manifest.json").write_text("[" * 10**6)
        assert_refused(capped("demo", "--model", folder), "is damaged", "MB" if "vast" in damage else "")

    @pytest.mark.parametrize(
        "arguments",
        [
            ["bench", "--sample-rate", 10**15],
            ["bench", "--hops", 10**12],
            ["bench", "--streams", 10**6],
            ["bench", "--block-size", 0],
            ["separate", "x.wav", "--output", "y", "--sources", 10**9],
            ["live", "--input", SHIPPED.parent / "rtloc" / "demo" / "clip.flac", "--block-size", 10**12],
        ],
        ids=str,
    )
    def test_absurd_numbers(self, arguments):
        assert_refused(capped(*arguments), arguments[-2].split("-")[-1])
