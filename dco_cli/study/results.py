"""What the study keeps of each run, so that it can stop at any point and go on."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from dco_cli.evaluation.scoring import Tally
from dco_cli.migrations import newest_format
from dco_cli.runs import LOG, Run
from dco_cli.storage.manifests import Manifest
from dco_cli.storage.staging import staged
from dco_cli.study.search import Tuning
from dco_cli.study.verdicts import LEARNED

CONVERGED = 0.01  # the fall in validation RMSE, over the second half of training, that no longer counts


class StudyManifest(Manifest):
    """What a study was started with. It is resumed only with the same, or with more minutes."""

    format_version: int = newest_format("study")
    kind: Literal["study"] = "study"
    fingerprint: str
    parts: list[str]
    models: list[str]
    presets: list[str]
    leads: list[str]
    seeds: int
    minutes: float
    device: str
    truth: list[str]
    renamed_presets: dict[str, str]  # today's names of those that have another now


class Result(BaseModel):
    """How a run trained and scored. That of the simple baselines has scores alone."""

    learning_rate: float = 0
    weight_decay: float | None = None
    width: int | None = None
    dropout: float | None = None
    parameters: int = 0
    steps: int = 0
    seconds: float | None = None
    minutes: float = 0  # that it was given, or its pacesetter was
    spent_minutes: float = 0  # the same, with those of any shorter runs that it replaced
    tuning: Tuning = Tuning()  # of a trial
    beats_persistence: bool = True  # on the validation period
    curve: list[tuple[int, float]] = []  # step and validation loss
    # By scale, and then by label: each test forecast's mean squared error for each target.
    squares: dict[str, dict[str, list[list[float]]]] = {}

    @property
    def loss(self) -> float:
        """The best validation loss. It is infinite for a trial that diverged."""
        return min((loss for _, loss in self.curve), default=math.inf)

    @property
    def last_gain(self) -> float:
        """The share of the best validation RMSE that the second half of training took off. NaN if that is not known.

        It is taken over half the run, since the falling learning rate flattens the very end of any curve.
        """
        if not self.curve:
            return math.nan
        steps, losses = np.transpose(self.curve)
        halfway = np.interp(self.steps / 2, steps, np.minimum.accumulate(losses), left=math.nan)
        return float(1 - np.sqrt(self.loss / halfway)) if halfway else 0

    @property
    def is_settled(self) -> bool:
        """Whether it has converged. A flat curve is no sign of that in a run that has not passed persistence."""
        return self.last_gain <= CONVERGED and self.beats_persistence

    @classmethod
    def of(cls, run: Run) -> "Result":
        """How a finished run trained, with no scores yet."""
        log, manifest, best = pd.read_csv(run.path / LOG), run.manifest, run.best
        training, operator = manifest.config.training, manifest.config.model.operator_settings
        return cls(
            learning_rate=training.learning_rate,
            weight_decay=training.weight_decay,
            width=operator.get("width"),
            dropout=operator.get("dropout"),
            parameters=manifest.parameters,
            steps=manifest.steps_done,
            seconds=manifest.seconds,
            beats_persistence=any(best.rmse[name] < (1 - LEARNED) * best.persistence_rmse[name] for name in best.rmse),
            curve=list(zip(log["step"], log["val_loss"], strict=True)),
        )


def squared_errors(tally: Tally) -> dict[str, list[list[float]]]:
    """What the study keeps of some scores: by label, each forecast's mean squared error for each target."""
    return {label: tally.by_forecast((lead, label)).mse.tolist() for lead, label in tally.sums}


class Results:
    """A study's results by name, each in a JSON file."""

    def __init__(self, study: Path) -> None:
        self._folder = study / "results"

    def get(self, name: str) -> Result | None:
        """The result of this name, or None if it is yet to come."""
        path = self._folder / f"{name}.json"
        return Result.model_validate_json(path.read_bytes()) if path.exists() else None

    def put(self, name: str, result: Result) -> None:
        """Store a result whole, or not at all."""
        with staged(self._folder / f"{name}.json") as aside:
            aside.write_text(result.model_dump_json(), encoding="utf-8")
