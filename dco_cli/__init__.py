"""Learn weather operators from gridded data, score them, and forecast at any grid or point."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dco_cli.errors import DcoError

if TYPE_CHECKING:
    from dco_cli.data.prepare import prepare
    from dco_cli.demonstration import demo
    from dco_cli.emd.cache import features
    from dco_cli.evaluation.evaluate import evaluate
    from dco_cli.evaluation.plots import plot
    from dco_cli.forecasting.forecast import forecast
    from dco_cli.inspection import inspect
    from dco_cli.study.reproduce import reproduce
    from dco_cli.training.train import train

__all__ = ["DcoError", "demo", "evaluate", "features", "forecast", "inspect", "plot", "prepare", "reproduce", "train"]

# Each is imported when first used: PyTorch and xarray take seconds, and `dco --help` needs neither.
_HOMES = {
    "demo": "demonstration",
    "evaluate": "evaluation.evaluate",
    "features": "emd.cache",
    "forecast": "forecasting.forecast",
    "inspect": "inspection",
    "plot": "evaluation.plots",
    "prepare": "data.prepare",
    "reproduce": "study.reproduce",
    "train": "training.train",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'dco_cli' has no attribute '{name}'")
        return getattr(import_module(f"dco_cli.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
