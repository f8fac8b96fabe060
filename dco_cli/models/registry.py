"""The models by name. Adding one takes its file and a line here."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from dco_cli.errors import DcoError

if TYPE_CHECKING:
    from dco_cli.models.operator import Operator

# A class, or where in this package to find one: `dco --help` lists the names, and does not wait for PyTorch.
MODELS: dict[str, "type[Operator] | str"] = {
    "dco": "dco:DCO",
    "deeponet": "deeponet:DeepONet",
    "loca": "loca:LOCA",
    "ipot": "ipot:IPOT",
    "mionet": "mionet:MIONet",
    "oformer": "oformer:OFormer",
    "fno": "fno:FNO",
}


def operator_class(name: str) -> "type[Operator]":
    if name not in MODELS:
        raise DcoError(f"There is no model '{name}'. Choose one of {', '.join(MODELS)}.")
    return resolve_name(f"{__package__}.{held}") if isinstance(held := MODELS[name], str) else held
