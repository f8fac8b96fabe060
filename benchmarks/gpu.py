"""An epoch of the paper's 54 inputs on a card, however the steps are launched and fed.

python -m benchmarks.gpu --years 10

The fields are generated noise with a red spectrum, since a step's time does not depend on its values. Ten years
take 12 GB of memory and 36 GB of disk, in a temporary folder. The slow ways are timed over 200 steps.
"""

import argparse
import gc
import tempfile
import time

import numpy as np
import torch
import xarray as xr

import dco_cli
from benchmarks.steps import Steps
from dco_cli.data.dataset import DataSet
from dco_cli.geometry.grid import Grid

WAYS = {
    "graph": {"launch": "graph"},
    "eager float32": {"launch": "eager", "mixed_precision": False},
    "compiled": {"launch": "compiled"},
    "graph, read from disk": {"launch": "graph", "keep_on_card": False},
    "eager bfloat16": {"launch": "eager"},
}


def generated(training_times: int, folder: str) -> DataSet:
    grid, random, count = Grid.regular(5.625), np.random.default_rng(0), training_times + 64
    times = np.datetime64("2000-01-01T00") + np.arange(count) * np.timedelta64(3, "h")
    spectrum = 1 / (1 + np.hypot(*np.meshgrid(np.fft.rfftfreq(64, 1 / 64), np.fft.fftfreq(32, 1 / 32)))) ** 1.5
    pool = np.fft.irfft2(np.fft.rfft2(random.normal(size=(999, *grid.shape))) * spectrum).astype(np.float32)
    dims = ("time", "latitude", "longitude")
    fields = {f"field{n}": (dims, pool[random.integers(len(pool), size=count)]) for n in range(51)}
    fields |= {f"static{n}": (dims[1:], pool[n]) for n in range(3)}
    dataset = xr.Dataset(
        fields, dict(zip(dims, (times, grid.lat, grid.lon), strict=True)), {"source": "Generated noise"}
    )
    split = {"val_from": str(times[-64]), "test_from": str(times[-32])}
    return DataSet(dco_cli.prepare(dataset, targets=list(fields)[:5], workdir=folder, **split))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--years", type=float, default=10)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        data = generated(round(arguments.years * 2922), folder)
        dco_cli.features(data.path)
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {arguments.years:g} years.")
        print(f"Generating, `prepare` and `features` took {time.perf_counter() - started:.0f} s.\n")
        print("| Steps | Batch | ms a step | s an epoch | Start, s | GPU memory, GB |\n|---|---|---|---|---|---|")
        on_gpu = None
        for way in arguments.ways:
            torch.cuda.reset_peak_memory_stats()
            is_kept = WAYS[way].get("keep_on_card", True)
            steps = Steps(data, "cuda", on_gpu if is_kept else None, training=WAYS[way])
            on_gpu = steps.samples if is_kept else on_gpu
            batch = steps.run.config.training.batch_size
            epoch = -(-len(steps.samples) // batch)
            pace, memory_gb = (
                steps.pace(epoch if way in ("graph", "compiled") else min(epoch, 200)),
                torch.cuda.max_memory_allocated() / 1e9,
            )
            figures = f"{1e3 * pace.step_s:.1f} | {epoch * pace.step_s:.1f} | {pace.start_s:.0f} | {memory_gb:.1f}"
            print(f"| {way} | {batch} | {figures} |", flush=True)
            del steps
            gc.collect()
            torch.cuda.empty_cache()
