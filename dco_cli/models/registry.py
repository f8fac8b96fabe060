"""The models by name. Adding one takes its file and a line here."""

from dco_cli.errors import DcoError
from dco_cli.models.dco import DCO
from dco_cli.models.operator import Operator

MODELS: dict[str, type[Operator]] = {"dco": DCO}


def operator_class(name: str) -> type[Operator]:
    if name not in MODELS:
        raise DcoError(f"There is no model '{name}'. Choose one of {', '.join(MODELS)}.")
    return MODELS[name]
