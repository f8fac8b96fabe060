"""Where tensors live, and in what precision."""

import importlib.util
import re
import shutil
import sysconfig
import time
from pathlib import Path

import torch

from dco_cli.errors import DcoError

_PRODUCT_SIDES = {"cpu": 768, "cuda": 4096}
_LEAST_PRODUCTS, _TIMING_S = 3, 0.05
_SHARES_OF_PEAK = {"cpu": 0.65, "cuda": 0.12}  # that a step reaches; the rest of its time goes on moving memory


def choose_device(name: str = "auto") -> torch.device:
    """The device of this name. "auto" is a GPU if there is one."""
    name = str(name).strip().lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise DcoError(f"'{name}' is not a device. Choose auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise DcoError(
            f"--device {name} was asked for, but PyTorch {torch.__version__} finds "
            f"{torch.cuda.device_count()} CUDA devices. Use --device cpu, or install a CUDA build and driver."
        )
    return device


def bfloat16_is_fast(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def training_flops(device: torch.device, mixed_precision: bool | None) -> float:
    """About how many operations a second a training step does on this device, from the speed of its matrix products."""
    is_mixed = bfloat16_is_fast(device) if mixed_precision is None else mixed_precision
    side = _PRODUCT_SIDES[device.type]
    matrix = torch.ones(side, side, dtype=torch.bfloat16 if is_mixed else torch.float32, device=device)
    seconds: list[float] = []
    while len(seconds) < _LEAST_PRODUCTS or sum(seconds[1:]) < _TIMING_S:
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])  # which waits for a GPU
        seconds.append(time.perf_counter() - started)
    return _SHARES_OF_PEAK[device.type] * 2 * side**3 / min(seconds)


def can_compile() -> bool:
    """Whether `torch.compile` can work here: it needs Triton, a C compiler, and a GPU from Ampere on."""
    has_tools = shutil.which("gcc") and Path(sysconfig.get_path("include"), "Python.h").exists()
    return bool(has_tools and importlib.util.find_spec("triton") and bfloat16_is_fast(torch.device("cuda")))


def points_at_once(device: torch.device) -> int:
    """How many points to work on together: what a CPU's cache holds, or what keeps a GPU busy."""
    return 2**18 if device.type == "cuda" else 2**13
