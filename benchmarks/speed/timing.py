"""How everything is timed, and a row of the table."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HEADER = "| Work | Ours | Peer | Ratio | Peak memory |\n|---|---|---|---|---|"

Command = Sequence[object]

# A process starts with its parent's peak memory as its own, so a small one stands in between.
_LAUNCHER = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
printed = subprocess.run(sys.argv[1:], check=True, stdout=subprocess.PIPE, text=True).stdout
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak * (1 if sys.platform == "darwin" else 1024), printed]))
"""


class Folders(NamedTuple):
    """Where a benchmark finds its inputs, and where it may write."""

    data: Path
    archive: Path
    scratch: Path  # empty at first, and deleted after the last row of its module


class Timing(NamedTuple):
    """A wall time and, of a whole process, its peak memory and its output."""

    seconds: float
    peak_bytes: int | None = None
    printed: str = ""


@dataclass(frozen=True)
class Row:
    """One piece of work, timed beside a peer. It prints as a line of the table."""

    work: str
    ours: Timing
    peer_name: str
    peer: Timing

    def __str__(self) -> str:
        ours = _duration(self.ours.seconds)
        peer = f"{_duration(self.peer.seconds)}, {self.peer_name}"
        ratio = f"{self.ours.seconds / self.peer.seconds:.3g}x the time"
        memory = _gigabytes(self.ours.peak_bytes)
        if self.peer.peak_bytes:
            memory += f" (peer {_gigabytes(self.peer.peak_bytes)})"
        return f"| {self.work} | {ours} | {peer} | {ratio} | {memory} |"


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1e3 * seconds:.3g} ms"


def _gigabytes(count: float | None) -> str:
    return "-" if count is None else f"{count / 1e9:.2f} GB"


def python(*words: object) -> Command:
    """The command line that runs this Python with these arguments."""
    return [sys.executable, *words]


def dco(*words: object) -> Command:
    """The command line that runs `dco` with these arguments."""
    return python("-m", "dco_cli", *words)


def process(command: Command, repeats: int = 3, output: Path | None = None) -> Timing:
    """The shortest wall time of the whole process, and its highest peak memory.

    The folder `output` is deleted before each run.
    """
    runs = []
    for _ in range(repeats):
        if output:
            shutil.rmtree(output, ignore_errors=True)
        launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(launch, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        runs.append(Timing(*json.loads(done.stdout)))
    return min(runs)._replace(peak_bytes=max(run.peak_bytes for run in runs))


def best_of(work: Callable[[], object], repeats: int = 3, units: int = 1) -> Timing:
    """The shortest wall time in this process, for each of the work's `units`."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return Timing(min(seconds) / units)
