import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from dco_cli.cli import console
from dco_cli.progress import track

DCO = [sys.executable, "-m", "dco_cli"]
PLAIN = {key: value for key, value in os.environ.items() if "COLOR" not in key and not key.startswith("TTY_")}


def on_a_terminal(*words, **environment):
    ours, theirs = pty.openpty()
    shown, environment = b"", PLAIN | {"TERM": "xterm-256color"} | environment
    with subprocess.Popen([*DCO, *words], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    return shown.decode()


def has_colour(text):
    return bool(re.search(r"\x1b\[(\d+;)*[349]\d[;m]", text))


def test_an_error_is_red_on_a_terminal_unless_colour_is_off():
    assert has_colour(on_a_terminal("features")) and not has_colour(on_a_terminal("features", NO_COLOR="1"))


def test_progress_bars_obey_no_color_and_show_any_name_as_it_is(home):
    shutil.copytree(home / "runs/globe", name := "{a}[b]")
    shown = on_a_terminal("evaluate", name, "--workdir", str(home), NO_COLOR="1")
    assert f"Scoring {name}" in shown and "persistence" in shown and not has_colour(shown)


def test_a_pipe_gets_the_results_alone_in_utf_8(run):
    Path("points.csv").write_text("name,lat,lon\nKraków,50,20\n", encoding="utf-8")
    command = [*DCO, "forecast", run / "input.nc", "--run", run, "--points", "points.csv"]
    done = subprocess.run(command, env=PLAIN | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert [line.split(",")[0] for line in done.stdout.decode().splitlines()] == ["name", "Kraków"]
    assert b"Forecasting" in done.stderr and not re.search(b"[\x1b\r]", done.stdout + done.stderr)


@pytest.mark.parametrize("ending", ["| true", "> /dev/full"])
def test_a_pipe_that_closes_or_fills_brings_no_traceback(home, ending):
    script = f'"$@" inspect --workdir {home} {ending}'
    errors = subprocess.run(["sh", "-c", script, "sh", *DCO], capture_output=True, text=True).stderr
    assert "Traceback" not in errors and ("No space left" in errors) == ("full" in ending)


def test_a_log_gets_the_status_of_work_that_has_yet_to_advance(monkeypatch, capsys):
    monkeypatch.setattr(console, "_LINE_EVERY_S", 0)
    with console.showing_progress(), track("Fetching", 10) as advance:
        for status in ("", "", "2 queued"):
            advance(0, status)
    assert capsys.readouterr().err == "Fetching: 0%, 2 queued\n"


def test_a_servers_words_in_a_bar_are_shown_as_they_are_and_cannot_steer_the_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    with console.showing_progress(), track("Fetching", 10) as advance:
        advance(0, "503 [/busy] \x1b]0;title")
    assert "503 [/busy] ?]0;title" in capsys.readouterr().err
