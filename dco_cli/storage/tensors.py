"""A run's weights and checkpoints, as safetensors files that say which format their names are in."""

from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from dco_cli.migrations import newest_format
from dco_cli.storage.staging import staged


class TensorFile(NamedTuple):
    """What a file holds. `migrations.migrated_tensors` brings a model's names up to date."""

    tensors: dict[str, Tensor]
    metadata: dict[str, str]
    format_version: int


def save_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    """Write the file whole, or not at all."""
    metadata = (metadata or {}) | {"format_version": str(newest_format("run"))}
    with staged(path) as aside:
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, aside, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        aside.chmod(path.parent.stat().st_mode & 0o666)  # safetensors would let only the owner read it


def load_tensors(path: Path) -> TensorFile:
    """Read the file. Format 1 did not record its version."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    return TensorFile(load_file(path), metadata, int(metadata.get("format_version", 1)))
