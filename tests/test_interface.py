"""What a user sees of rtloc before reading the manual: its version, signatures, `repr` and help."""

import inspect
import re
import shlex
import tomllib

import numpy as np
import pytest
import typer

import rtloc
from rtloc.cli.main import app
from rtloc.demo import CLIP
from scripts.support.helpers import assert_refused, run

COMMANDS = typer.main.get_command(app).commands


def test_version_is_the_projects(pytestconfig):
    version = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]["version"]
    assert rtloc.__version__ == version
    assert run("--version").stdout == f"rtloc {version}\n"


@pytest.mark.parametrize("name", sorted(set(rtloc.__all__) - {"AZIMUTHS", "RtlocError"}))
def test_signature_shows_type_aliases_by_name(name):
    signature = str(inspect.signature(getattr(rtloc, name)))
    assert not [module for module in ("numpy.", "collections.", "rtloc.") if module in signature]


def test_repr_names_the_settings():
    assert repr(rtloc.Localizer(44100, method="nmf")) == "<rtloc.Localizer: 44100 Hz, model 'default', method 'nmf'>"
    aid = rtloc.HearingAid(16000, strength=0.5)
    assert repr(aid) == "<rtloc.HearingAid: 16000 Hz, strength 0.5, following the talker>"
    aid.hold_azimuth = -30
    assert repr(aid).endswith("holding -30 degrees>")
    separation = rtloc.Separation(np.zeros((2, 99, 2)), np.array([40.0, -15.0]), *np.zeros((3, 1)))
    assert repr(separation) == "<rtloc.Separation: 2 sources of 99 frames, azimuths 40, -15>"


def test_overview_cuts_no_summary_short():
    assert "..." not in run("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_the_command_accepts(name):
    command = COMMANDS[name]
    program, subcommand, *arguments = shlex.split(command.help.partition("Example:")[2])
    assert (program, subcommand) == ("rtloc", name)
    command.make_context(name, arguments)  # raises if an option is unknown or missing


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_described_in_words(name):
    assert not [option.name for option in COMMANDS[name].params if not (option.help or "")[:1].isupper()]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_no_type_and_no_validators_notation(name):
    text = run(name, "--help").stdout
    assert all(option in text for each in COMMANDS[name].params for option in each.opts if option.startswith("-"))
    assert re.findall(r"[<>{}]|\[\[|\b(?:str|int|float|None|True|False)\b", text) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("live --port 70000", "--port cannot be 70000. Give a whole number from 0 to 65535"),
        ("live --seconds -1", "--seconds cannot be -1. Give a number from 0 up"),
        ("aid --strength much", "--strength cannot be much. Give a number"),
        ("evaluate --output x --ratio 5 --ratio loud", "--ratio cannot be loud. Give a number"),
        ("live --format xml", "--format cannot be xml. Give one of: text, csv, jsonl"),
    ],
)
def test_wrong_value_is_refused_in_plain_words(arguments, message):
    assert_refused(run(*arguments.split()), f"rtloc: {message}\n")


def test_repr_of_a_live_stream_names_its_source():
    with rtloc.listen(input=CLIP, method="apab") as live:
        assert repr(live) == f"<rtloc.LiveLocalizer: {str(CLIP)!r} at 16000 Hz, model 'default', method 'apab'>"
