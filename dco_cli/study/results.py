"""What the study keeps of each run, so that it can stop at any point and go on."""

import math
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from dco_cli.runs import LOG, Run
from dco_cli.storage.manifests import Manifest
from dco_cli.storage.staging import staged

STILL_IMPROVING = 0.02  # the fall in validation loss, over the second half of training, that counts


class StudyManifest(Manifest):
    """What a study was started with. It is resumed only with the same."""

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


class Result(BaseModel):
    """How a run trained and scored. That of the simple baselines has scores alone."""

    learning_rate: float = 0
    parameters: int = 0
    steps: int = 0
    curve: list[tuple[int, float]] = []  # step and validation loss
    # By scale, and then by label: each test forecast's mean squared error for each target.
    squares: dict[str, dict[str, list[list[float]]]] = {}

    @property
    def loss(self) -> float:
        """The best validation loss. It is infinite for a trial that diverged."""
        return min((loss for _, loss in self.curve), default=math.inf)

    @property
    def improving(self) -> bool:
        """Whether more training would likely have helped.

        It is judged over half the run, since the falling learning rate flattens the very end of any curve.
        """
        halfway = min((loss for step, loss in self.curve if step <= self.steps / 2), default=math.inf)
        return self.loss < (1 - STILL_IMPROVING) * halfway

    @classmethod
    def of(cls, run: Run) -> "Result":
        """How a finished run trained, with no scores yet."""
        log, manifest = pd.read_csv(run.path / LOG), run.manifest
        return cls(
            learning_rate=manifest.config.training.learning_rate,
            parameters=manifest.parameters,
            steps=manifest.steps_done,
            curve=list(zip(log["step"], log["val_loss"], strict=True)),
        )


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
