"""The command in a process of its own, forked from one that has done the slow imports."""

import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from dco_cli.cli.app import main

_CONTEXT = multiprocessing.get_context("forkserver")
_HEAVY = ["dco_cli.study.reproduce", "dco_cli.forecasting.forecast", "dco_cli.emd.sift", "torch._dynamo"]
_CONTEXT.set_forkserver_preload([*_HEAVY, "dco_cli.data.sources.fetch", "dco_cli.inspection", __name__])


def _command(words, output, before, ready):
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    if before:
        before()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts without it
    try:
        ready.send(True)
        try:
            main(words)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
    except KeyboardInterrupt:
        sys.exit(130)


class Command:
    """`before` runs first in the new process."""

    def __init__(self, line, before=None):
        descriptor, self._output = tempfile.mkstemp(suffix=".log", dir=".")
        os.close(descriptor)
        waiting, ready = _CONTEXT.Pipe(duplex=False)
        self.process = _CONTEXT.Process(target=_command, args=(line.split(), self._output, before, ready), daemon=True)
        self.process.start()
        ready.close()
        waiting.recv()

    def finish(self):
        self.process.join(120)
        text = Path(self._output).read_text()
        Path(self._output).unlink()
        assert self.process.exitcode is not None, f"It hangs: {text}"
        return SimpleNamespace(code=self.process.exitcode, text=text)


def succeed(line, before=None):
    done = Command(line, before).finish()
    assert done.code == 0, done.text
    return done.text


def assert_refused(done, *some_of):
    assert done.code == 1 and "Traceback" not in done.text, done.text
    assert any(words in done.text for words in some_of), done.text


def contents(path):
    """Of a file, or of the files in a folder."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return {str(file.relative_to(path)): file.read_bytes() for file in files}


def litter(folder):
    return [path for path in Path(folder).rglob(".*") if "~aside" in path.name or path.suffix == ".partial"]
