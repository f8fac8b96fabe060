"""How a run has gone so far, and the logs that show it."""

import csv
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from dco_cli.runs import LOG
from dco_cli.storage.manifests import Validation
from dco_cli.storage.staging import staged

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


class Entry(BaseModel):
    """One validation, and one row of the log."""

    seconds: float
    training_loss: float  # the mean since the entry before
    validation: Validation

    def figures(self) -> dict[str, float]:
        """The row, by the names of the log's columns."""
        rmse = {f"val_rmse_{name}": value for name, value in self.validation.rmse.items()}
        return {"seconds": self.seconds, "train_loss": self.training_loss, "val_loss": self.validation.loss, **rmse}


class History(BaseModel, ser_json_inf_nan="constants"):
    """The steps and the seconds that are spent, and every validation so far. A checkpoint stores it."""

    step: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0  # over the steps since the last entry
    entries: list[Entry] = []
    crps_from_step: int | None = None  # where an ensemble went from the MSE to the CRPS, if it has

    @property
    def best(self) -> Validation:
        """The validation with the least loss."""
        return min((entry.validation for entry in self.entries), key=lambda validation: validation.loss)

    @property
    def training_loss(self) -> float:
        """The mean over the steps since the last entry."""
        last_step = self.entries[-1].validation.step if self.entries else 0
        return self.loss_sum / (self.step - last_step)


@contextmanager
def open_logs(history: History, folder: Path, tensorboard: Path | None) -> Iterator[Callable[[], None]]:
    """Yields a function that brings the CSV in `folder`, and any TensorBoard log, up to date."""
    with closing(_summary_writer(tensorboard)) if tensorboard else nullcontext() as board:
        shown = 0

        def update() -> None:
            nonlocal shown
            if history.entries:
                _write_csv(history.entries, folder / LOG)
            if board:
                for entry in history.entries[shown:]:
                    for name, figure in entry.figures().items():
                        board.add_scalar(name.replace("val_rmse_", "val_rmse/", 1), figure, entry.validation.step)
                board.flush()
            shown = len(history.entries)

        update()
        yield update


def _summary_writer(folder: Path) -> "SummaryWriter":
    from torch.utils.tensorboard import SummaryWriter

    # What an earlier attempt logged is struck out, as it may have gone further than its checkpoint.
    return SummaryWriter(str(folder), purge_step=0)


def _write_csv(entries: list[Entry], path: Path) -> None:
    with staged(path) as aside, aside.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["step", *entries[0].figures()])
        writer.writerows([e.validation.step, *(f"{figure:.6g}" for figure in e.figures().values())] for e in entries)
