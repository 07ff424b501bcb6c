"""Kernels with bounds checks, and as plain Python. `.ci/run` also runs all kernel tests with bounds checks."""

import os
import subprocess
import sys

import numpy as np
import pytest

OVERRUNS = """
import numba, numpy as np
from rtloc.jit import simd

@numba.njit
def write(array, row, column):
    simd.store(array, (row, column), 1.0)

@numba.njit
def read(array, row, column):
    return simd.reduce_sum(simd.load(array, (row, column)))

@numba.njit
def update(array, row, column):
    simd.ema_update(array, (row, column), 1.0, 0.5)

for function in (write, read, update):
    for index in ((1, 8), (1, 9), (0, 9), (2, 0), (0, -1)):
        try:
            function(np.zeros((4, 40), np.float32)[:2], *index)
            print("ran")
        except IndexError:
            print("refused")
"""
ENGINE = """
import sys, numpy as np, rtloc
from scripts.support.helpers import RATE, talker

audio = talker(30)[4000:8800]
mixture = audio + talker(-40, 1)[4000:8800]
np.savez(
    sys.argv[1],
    tracker=rtloc.locate(np.repeat(audio, 3, axis=0), 3 * RATE).posterior,
    apab=rtloc.locate(audio, RATE, method="apab").posterior,
    aid=rtloc.HearingAid(RATE, audiogram=[30] * 6).process(audio),
    separation=rtloc.separate(mixture, RATE, method="binaural", mode="11").sources,
)
"""


def run_python(code, *arguments, cwd=None, **environment):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code, *arguments]
    result = subprocess.run(command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("mode", ["NUMBA_BOUNDSCHECK", "NUMBA_DISABLE_JIT"])
def test_vector_that_does_not_lie_within_its_row_is_refused(mode):
    assert run_python(OVERRUNS, **{mode: "1"}).split() == ["ran", *["refused"] * 4] * 3


def test_checked_kernels_are_cached_apart_from_the_others():
    code = "from rtloc.jit.fence import acquire; print(acquire.py_func.__qualname__)"
    assert run_python(code, NUMBA_BOUNDSCHECK="1") != run_python(code, NUMBA_BOUNDSCHECK="0")


def test_interpreted_kernels_give_the_results_of_compiled_ones(tmp_path, pytestconfig):
    for disabled in "01":
        run_python(ENGINE, tmp_path / disabled, cwd=pytestconfig.rootpath, NUMBA_DISABLE_JIT=disabled)
    with np.load(tmp_path / "0.npz") as compiled, np.load(tmp_path / "1.npz") as interpreted:
        for name, expected in compiled.items():
            np.testing.assert_allclose(interpreted[name], expected, atol=1e-3 * abs(expected).max(), err_msg=name)
