import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_librarys_example_runs_and_its_model_beats_persistence():
    rmse = runpy.run_path(str(EXAMPLES / "library.py"))["scores"].rmse
    assert (rmse.isel(model=0) < rmse.sel(model="persistence")).all()
