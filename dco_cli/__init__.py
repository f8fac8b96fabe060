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
    from dco_cli.forecasting.model import Model, load
    from dco_cli.inspection import inspect
    from dco_cli.study.reproduce import reproduce
    from dco_cli.training.train import train

__all__ = [
    "DcoError",
    "Model",
    "demo",
    "evaluate",
    "features",
    "forecast",
    "inspect",
    "load",
    "plot",
    "prepare",
    "reproduce",
    "train",
]

# Each is imported when first used: PyTorch and xarray take seconds, and `dco --help` needs neither.
_HOMES = {
    "Model": "forecasting.model",
    "demo": "demonstration",
    "evaluate": "evaluation.evaluate",
    "features": "emd.cache",
    "forecast": "forecasting.forecast",
    "inspect": "inspection",
    "load": "forecasting.model",
    "plot": "evaluation.plots",
    "prepare": "data.prepare",
    "reproduce": "study.reproduce",
    "train": "training.train",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'dco_cli' has no attribute '{name}'")
        from dco_cli.arguments import with_checked_arguments

        found = getattr(import_module(f"dco_cli.{_HOMES[name]}"), name)
        if not isinstance(found, type):
            found = with_checked_arguments(found)
            found.__module__ = __name__  # where pickle looks for it
        return globals().setdefault(name, found)

    def __dir__() -> list[str]:
        return __all__
