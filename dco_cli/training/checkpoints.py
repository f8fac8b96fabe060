"""Everything that training needs to go on exactly where it stopped, in one safetensors file."""

import copy
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from dco_cli.config import TrainingConfig
from dco_cli.errors import DcoError
from dco_cli.models.forecaster import Forecaster
from dco_cli.storage.staging import staged
from dco_cli.training.history import History
from dco_cli.training.muon import Muon, suits_muon

CHECKPOINT = "checkpoint.safetensors"


def checkpoint_bytes(parameters: int) -> int:
    """The weights, their average, its best, and Adam's two moments."""
    return 5 * 4 * parameters


class TrainingState:
    """The weights being trained, their running average, which is what gets validated, and its best so far."""

    def __init__(self, model: Forecaster, config: TrainingConfig) -> None:
        self.model = model.train()
        self.average = copy.deepcopy(model).eval().requires_grad_(False)
        self.best: dict[str, Tensor] = {}
        self.history = History()
        matrices = [p for p in model.parameters() if config.optimiser == "muon" and suits_muon(p)]
        others = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
        groups = [
            {"params": [p for p in others if p.ndim > 1], "weight_decay": config.weight_decay},
            {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        ]
        # A tensor, so that a CUDA graph sees it change.
        rate, on_card = torch.zeros((), device=model.device), model.device.type == "cuda"
        is_real = not any(parameter.is_complex() for parameter in others)
        self.optimisers: list[torch.optim.Optimizer]
        self.optimisers = [torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=is_real, capturable=on_card)]
        if matrices:
            dtype = torch.bfloat16 if model.mixed_precision else torch.float32
            self.optimisers.append(Muon(matrices, rate, config.weight_decay, dtype))
        self._rate = rate

    def set_learning_rate(self, rate: float) -> None:
        self._rate.fill_(rate)

    def keep_as_best(self) -> None:
        self.best = {name: tensor.to("cpu", copy=True) for name, tensor in self.average.state_dict().items()}

    def save(self, folder: Path) -> None:
        parts = {"model": self.model.state_dict(), "average": self.average.state_dict(), "best": self.best}
        for number, optimiser in enumerate(self.optimisers):
            parts |= {f"{number}:{index}": state for index, state in optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{name}": tensor for part, held in parts.items() for name, tensor in held.items()}
        save_tensors(tensors, folder / CHECKPOINT, {"history": self.history.model_dump_json()})

    def load(self, folder: Path) -> None:
        path = folder / CHECKPOINT
        parts: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                self.history = History.model_validate_json(file.metadata()["history"])
            for key, tensor in load_file(path).items():
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = tensor.clone()
            self.model.load_state_dict(parts.pop("model"))
            self.average.load_state_dict(parts.pop("average"))
        except (SafetensorError, RuntimeError, KeyError, TypeError, ValueError):
            raise DcoError(f"{path} is damaged. Train again from the start, with --overwrite.") from None
        self.best = parts.pop("best", {})
        for number, optimiser in enumerate(self.optimisers):
            state = {int(part[2:]): held for part, held in parts.items() if part.startswith(f"{number}:")}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
            for group in optimiser.param_groups:
                group["lr"] = self._rate  # loading made a copy


def save_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    with staged(path) as aside:
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, aside, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        aside.chmod(path.parent.stat().st_mode & 0o666)
