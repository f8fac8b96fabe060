"""Everything that training needs to go on exactly where it stopped, in one safetensors file."""

import copy
from collections import defaultdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from dco_cli.config import TrainingConfig
from dco_cli.errors import DcoError
from dco_cli.migrations import migrated_tensors
from dco_cli.models.forecaster import Forecaster
from dco_cli.storage.tensors import load_tensors, save_tensors
from dco_cli.training.history import History
from dco_cli.training.muon import Muon, suits_muon

CHECKPOINT = "checkpoint.safetensors"
_ADAM_BETAS = (0.9, 0.98)
_EMA_WINDOWS = 10  # the EMA reaches back over about one of so many parts of the steps so far


def checkpoint_bytes(parameters: int) -> int:
    """A checkpoint's size. It holds five float32 copies: the weights, their EMA, its best, and Adam's two moments."""
    return 5 * 4 * parameters


class TrainingState:
    """The weights being trained, their optimisers, their EMA, which is what gets validated, and its best so far."""

    def __init__(self, model: Forecaster, config: TrainingConfig) -> None:
        self.model = model.train()
        self.ema = copy.deepcopy(model).eval().requires_grad_(False)
        self.parameters: list[Tensor] = list(model.parameters())
        self._ema_parameters: list[Tensor] = list(self.ema.parameters())
        self.best: dict[str, Tensor] = {}
        self.carried: dict[str, Tensor] = {}  # the `CarriedStates` of all processes, as of the last checkpoint
        self.history = History()
        self._learning_rate = torch.zeros((), device=model.device)  # a tensor, so that a CUDA graph sees it change
        self.optimisers = _optimisers(model, config, self._learning_rate)

    def set_learning_rate(self, rate: float) -> None:
        """For all the optimisers."""
        self._learning_rate.fill_(rate)

    def update_ema(self) -> None:
        """Move the EMA towards the weights, after the step that `history` has yet to count."""
        decay = 1 - _EMA_WINDOWS / (self.history.step + _EMA_WINDOWS)
        get_ema_multi_avg_fn(decay)(self._ema_parameters, self.parameters, None)

    def keep_as_best(self) -> None:
        """Copy the EMA as it is now."""
        self.best = {name: tensor.to("cpu", copy=True) for name, tensor in self.ema.state_dict().items()}

    def save(self, folder: Path) -> None:
        """Write the checkpoint. A tensor's name is that of its part, a slash, and its own."""
        parts = {"model": self.model.state_dict(), "average": self.ema.state_dict(), "best": self.best}
        parts["carried"] = self.carried
        for number, optimiser in enumerate(self.optimisers):
            parts |= {f"{number}:{index}": state for index, state in optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        save_tensors(tensors, folder / CHECKPOINT, {"history": self.history.model_dump_json()})

    def load(self, folder: Path) -> None:
        """Take up the checkpoint's state."""
        path = folder / CHECKPOINT
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            file = load_tensors(path)
            self.history = History.model_validate_json(file.metadata["history"])
            for key, tensor in file.tensors.items():
                part, _, name = key.partition("/")
                parts[part][name] = tensor.clone()
            model, ema, self.best = (
                migrated_tensors(parts[part], file.format_version, self.model.spec.feature_names)
                for part in ("model", "average", "best")
            )
            self.carried = parts["carried"]
            self.model.load_state_dict(model)
            self.ema.load_state_dict(ema)
        except (SafetensorError, RuntimeError, KeyError, TypeError, ValueError):
            raise DcoError(f"{path} is damaged. Train again from the start, with --overwrite.") from None
        for number, optimiser in enumerate(self.optimisers):
            prefix = f"{number}:"
            state = {int(part.removeprefix(prefix)): named for part, named in parts.items() if part.startswith(prefix)}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
            for group in optimiser.param_groups:
                group["lr"] = self._learning_rate  # loading made a copy


def _optimisers(model: Forecaster, config: TrainingConfig, learning_rate: Tensor) -> list[torch.optim.Optimizer]:
    """AdamW and then, if the config asks for it, Muon for the hidden matrices. Biases get no weight decay."""
    for_muon: list[Tensor] = []
    for_adamw: list[Tensor] = []
    for parameter in model.parameters():
        (for_muon if config.optimiser == "muon" and suits_muon(parameter) else for_adamw).append(parameter)
    groups = [
        {"params": [parameter for parameter in for_adamw if parameter.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [parameter for parameter in for_adamw if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    can_fuse = not any(parameter.is_complex() for parameter in for_adamw)
    on_gpu = model.device.type == "cuda"
    adamw = torch.optim.AdamW(groups, learning_rate, betas=_ADAM_BETAS, fused=can_fuse, capturable=on_gpu)
    if not for_muon:
        return [adamw]
    dtype = torch.bfloat16 if model.mixed_precision else torch.float32
    return [adamw, Muon(for_muon, learning_rate, config.weight_decay, dtype)]
