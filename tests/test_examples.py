import runpy
from pathlib import Path
from unittest import mock

import pytest

from dco_cli.models.registry import MODELS

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_the_example_runs_and_its_model_beats_persistence(script):
    with mock.patch.dict(MODELS):
        rmse = runpy.run_path(str(EXAMPLES / script))["scores"].rmse
    assert (rmse.isel(model=0) < rmse.sel(model="persistence")).all()
