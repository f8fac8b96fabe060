"""The processes that train one run: a single one, or all that `torchrun` started. Only rank 0 writes."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Self, TypeVar

import torch
from torch import Tensor, distributed

from dco_cli.devices import choose_device

Value = TypeVar("Value")
_PATIENCE = timedelta(hours=24)  # the other ranks wait while rank 0 computes a large data set's features


def is_rank_zero() -> bool:
    """Whether this is the only process or the first. It is known before the processes have joined."""
    return os.environ.get("RANK", "0") == "0" or "LOCAL_RANK" not in os.environ


@dataclass(frozen=True)
class Processes:
    """This process's place among them."""

    device: torch.device
    rank: int = 0
    count: int = 1
    is_distributed: bool = False

    @classmethod
    def join(cls, device_name: str) -> Self:
        """Join the others under `torchrun`, or else stand alone."""
        device = choose_device(device_name)
        if not {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
            if device.type == "cuda" and device.index is None:
                device = torch.device("cuda", torch.cuda.current_device())
            return cls(device)
        if device.type == "cuda":
            device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
            torch.cuda.set_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        return cls(device, distributed.get_rank(), distributed.get_world_size(), is_distributed=True)

    @property
    def is_rank_zero(self) -> bool:
        """Whether this process validates, writes and prints."""
        return self.rank == 0

    def share(self, samples: int) -> slice:
        """Which of a batch's samples this process takes."""
        each = samples // self.count
        return slice(self.rank * each, (self.rank + 1) * each)

    def gather(self, share: Tensor) -> Tensor:
        """A whole batch on the CPU, from each process's `share` of it. All wait here for each other."""
        share = share.cpu().contiguous()
        if not self.is_distributed:
            return share
        shares = [torch.empty_like(share) for _ in range(self.count)]
        distributed.all_gather(shares, share)
        return torch.cat(shares)

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value, in every process. All wait here for each other."""
        values = [value]
        if self.is_distributed:
            distributed.broadcast_object_list(values, 0, device=torch.device("cpu"))
        return values[0]

    def agree(self, seconds: float, is_stopping: bool) -> tuple[float, bool]:
        """The latest clock, and whether any process was told to stop, so that all end on the same step."""
        if not self.is_distributed:
            return seconds, is_stopping
        both = torch.tensor([seconds, is_stopping], dtype=torch.float64)
        distributed.all_reduce(both, distributed.ReduceOp.MAX)
        return float(both[0]), bool(both[1])
