"""The processes that train one run: a single one, or all that `torchrun` started. Only the leader writes."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

import torch
from torch import distributed

from dco_cli.devices import choose_device

Shared = TypeVar("Shared")
# The others wait while the leader computes a large data set's features.
_PATIENCE = timedelta(hours=24)


def is_follower() -> bool:
    """Known before the team is joined."""
    return os.environ.get("RANK", "0") != "0" and "LOCAL_RANK" in os.environ


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    is_distributed: bool = False

    @classmethod
    def join(cls, device_name: str) -> Self:
        device = choose_device(device_name)
        if not {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
            is_vague = device.type == "cuda" and device.index is None
            return cls(torch.device("cuda", torch.cuda.current_device()) if is_vague else device)
        if device.type == "cuda":
            torch.cuda.set_device(device := choose_device(f"cuda:{os.environ['LOCAL_RANK']}"))
        if not distributed.is_initialized():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        return cls(device, distributed.get_rank(), distributed.get_world_size(), is_distributed=True)

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def from_leader(self, value: Shared) -> Shared:
        held = [value]
        if self.is_distributed:
            distributed.broadcast_object_list(held, 0, device=torch.device("cpu"))
        return held[0]

    def agree(self, seconds: float, is_stopping: bool) -> tuple[float, bool]:
        """The latest clock, and whether anyone was told to stop, so that all end on the same step."""
        if not self.is_distributed:
            return seconds, is_stopping
        both = torch.tensor([seconds, is_stopping], dtype=torch.float64)
        distributed.all_reduce(both, distributed.ReduceOp.MAX)
        return float(both[0]), bool(both[1])
