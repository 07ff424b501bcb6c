"""The page in a real browser, and the dial in a real terminal."""

import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from rtloc.geometry.known_devices import known_microphones
from scripts.support import rig
from scripts.support.helpers import COMMAND, RATE, assert_refused, at_array, run, sentence, talker

NAME = "<img src=x onerror=alert(1)>[red].wav" if os.name == "posix" else "[red].wav"


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """A talker on the left for 20 s, then identical channels."""
    path = tmp_path_factory.mktemp("d") / NAME
    audio = [np.resize(talker(30), (20 * RATE, 2)), np.resize(sentence(), 40 * RATE)[:, None] * [1, 1]]
    soundfile.write(path, np.concatenate(audio), RATE)
    return path


@pytest.fixture(scope="module")
def behind(tmp_path_factory):
    """The arguments for a talker behind and to the right of four microphones."""
    path = tmp_path_factory.mktemp("d") / "behind.wav"
    positions = known_microphones("respeaker-4-hat").positions
    soundfile.write(path, at_array(np.resize(sentence(), 60 * RATE), -135, positions), RATE)
    return "--input", path, "--microphones", "respeaker-4-hat"


@pytest.fixture
def served(talk):
    with ExitStack() as stack:
        live = rig.Live(stack, "--input", talk, "--web", "--port", 0)
        yield live, re.search(r"http://\S+", live.process.stderr.readline())[0]


def green_centre(page, canvas):
    """Where the main talker's colour lies on a canvas, as shares of its width and height."""
    script = """(id) => {
        const c = document.getElementById(id), d = c.getContext("2d").getImageData(0, 0, c.width, c.height).data;
        let x = 0, y = 0, n = 0;
        for (let i = 0; i < d.length; i += 4) {
            if (d[i] == 0x6e && d[i + 1] == 0xe7 && d[i + 3] == 255) {
                x += (i / 4) % c.width, y += i / 4 / c.width, n++;
            }
        }
        return [x / n / c.width, y / n / c.height];
    }"""
    return page.evaluate(script, canvas)


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        yield browser.new_page()
        browser.close()


def test_page_shows_the_talker_the_fault_and_the_end_without_the_internet(page, served):
    live, address = served
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)
    expect(page.locator("#talker")).to_have_text(re.compile(r"\+(2[5-9]|3[0-7])° left"), timeout=15_000)
    assert green_centre(page, "dial")[0] < 0.45
    assert green_centre(page, "map")[1] == pytest.approx(0.5 - 30 / 196, abs=0.04)
    expect(page.locator("#source")).to_contain_text(NAME)
    assert page.locator("img").count() == 0
    expect(page.locator("#left")).to_have_text(re.compile(r"-\d+ dBFS"))
    expect(page.locator("#trouble")).to_contain_text("identical", timeout=40_000)
    expect(page.locator("#talker")).to_have_text("nobody")
    live.end(signal.SIGTERM)
    expect(page.locator("#talker")).to_have_text("stopped")
    assert not errors
    assert all(url.startswith(address) for url in requests)


def test_page_shows_a_talker_behind_an_array(page, behind):
    with ExitStack() as stack:
        live = rig.Live(stack, *behind, "--web", "--port", 0)
        page.goto(re.search(r"http://\S+", live.process.stderr.readline())[0])
        expect(page.locator("#talker")).to_have_text(re.compile("\N{MINUS SIGN}13[0-9]°"), timeout=15_000)
        assert min(green_centre(page, "dial")) > 0.53
        assert green_centre(page, "map")[1] > 0.8


def test_server_refuses_other_sites_and_a_page_that_never_reads_stalls_nothing(served, talk):
    live, address = served
    port = urlsplit(address).port

    def status(path, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status

    assert address == f"http://127.0.0.1:{port}/"
    assert status("/") == status("/events", Host=f"localhost:{port}", Origin=f"http://localhost:{port}") == 200
    for path in ("/", "/events"):
        assert status(path, Host=f"other.example:{port}") == status(path, Host="localhost.other.example") == 403
        assert status(path, Origin="http://other.example") == status(path, Origin="null") == 403
        assert status(path, Origin="http://127.0.0.1:1") == 403
    assert status("/web.py") == status("/../model.py") == 404
    assert_refused(run("live", "--input", talk, "--web", "--port", port), "Choose another with --port")
    with socket.create_connection(("127.0.0.1", port)) as idle:
        idle.sendall(b"GET /events HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert live.wait_for(live.rows[-1]["time"] + 1).end(signal.SIGTERM, seconds=10)[0] == (os.name != "posix")


@contextmanager
def terminal(folder, socket_path, *arguments):
    """`rtloc live` in tmux. Gives the first screen with a talker, and the function that commands tmux."""
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")

    def tmux(*arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", socket_path, *map(str, arguments)]
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True).stdout

    script = 'trap : INT; "$@"; echo "status $?"; sleep 60'
    tmux("new", "-d", "-x", 80, "-y", 24, "sh", "-c", script, "sh", *COMMAND, "live", *arguments)
    try:
        screens = []
        rig.wait_until(
            lambda: screens.append(tmux("capture-pane", "-p")) or re.search(r"(?s)\(1\).*\d° \(.*stops", screens[-1])
        )
        yield screens[-1], tmux
    finally:
        tmux("kill-server")


def place_of(text, screen):
    return next((row, line.index(text)) for row, line in enumerate(screen.splitlines()) if text in line)


def test_terminal_shows_the_dial_and_ctrl_c_ends_it_cleanly(talk, tmp_path):
    with terminal(talk.parent, tmp_path / "s", "--input", talk.name) as (screen, tmux):
        assert screen.startswith(NAME)
        assert place_of("(1)", screen)[1] < place_of("(^)", screen)[1] - 5
        assert all(word in screen for word in ("●", "(left)", "confidence", "right peak", "load", "dropped"))
        tmux("send-keys", "C-c")
        rig.wait_until(lambda: "status 0" in tmux("capture-pane", "-p"))
        assert tmux("display", "-p", "#{cursor_flag}").strip() == "1"


def test_terminal_shows_a_talker_behind_an_array_on_one_screen(behind, tmp_path):
    with terminal(tmp_path, tmp_path / "s", *behind) as (screen, _):
        assert screen.startswith(str(behind[1])[:70])
        assert np.subtract(place_of("(1)", screen), place_of("(^)", screen)).tolist() == [4, 9]
