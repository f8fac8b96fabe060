import signal
import socket
import subprocess
import sys

import torch
from safetensors.torch import load_file

import dco_cli
from dco_cli.models.batch import StepInputs
from dco_cli.training import loop
from tests.conftest import SMALL


def train(data=None, **options):
    return dco_cli.train(data, **{"config": SMALL, "steps": 20, "device": "cpu"} | options)


def step_inputs(batch):
    """Of a batch with one member and one lead."""
    previous, current = (state.map(lambda tensor: tensor[:, 0]) for state in (batch.previous, batch.current))
    return StepInputs(previous, current, batch.valid_time_s[:, 0])


def same_weights(first, second):
    one, other = (load_file(run / "weights.safetensors") for run in (first, second))
    return all(torch.equal(one[name], other[name]) for name in one)


def interrupt_at(monkeypatch, step, number=signal.SIGINT):
    schedule = loop.learning_rate

    def signalling(history, config):
        if history.step == step:
            signal.raise_signal(number)
        return schedule(history, config)

    monkeypatch.setattr(loop, "learning_rate", signalling)


def torchrun_command(processes, *options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", "--master-addr=127.0.0.1"]
    return [sys.executable, *launcher, f"--master-port={port}", "-m", "dco_cli", "train", *options]


def torchrun(processes, *options):
    done = subprocess.run(torchrun_command(processes, *options), capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done
