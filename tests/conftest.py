import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=12, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """With the kernels cached, no command under test says that it is compiling."""
    import rtloc
    from rtloc.localization.methods import methods_of
    from scripts.support.helpers import RATE, talker

    audio = talker(40)[: 2 * RATE] + talker(-20, 1)[: 2 * RATE]
    for method in methods_of(rtloc.Model.load()):
        repr(rtloc.locate(audio, RATE, method=method))
    rtloc.Localizer(RATE, microphones=0.1)
    rtloc.separate(audio, RATE)
    rtloc.HearingAid(RATE)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("RTLOC_DATA"):
        pytest.skip("needs the data folder: set RTLOC_DATA")
    return Path(os.environ["RTLOC_DATA"])


@pytest.fixture(scope="session")
def ffmpeg():
    return shutil.which("ffmpeg") or pytest.skip("needs ffmpeg")


@pytest.fixture(scope="session")
def own_data(tmp_path_factory):
    """A small data folder, all synthesized."""
    from scripts.support.helpers import write_data_folder

    return write_data_folder(tmp_path_factory.mktemp("data"))


def pytest_sessionfinish(session):
    """.ci/run supplies all that any test needs, so there a skip is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("RTLOC_NO_SKIPS") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
