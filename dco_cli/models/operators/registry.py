"""The operators by name: ours, and those that installed packages add through an entry point."""

from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from dco_cli.errors import DcoError

if TYPE_CHECKING:
    from dco_cli.models.operators.base import Operator

ENTRY_POINT_GROUP = "dco_cli.models"

# Where to find each class. `dco --help` lists the names, and does not wait for PyTorch.
BUILT_IN = {
    "dco": "dco:DCO",
    "deeponet": "deeponet:DeepONet",
    "loca": "loca:LOCA",
    "ipot": "ipot:IPOT",
    "mionet": "deeponet:MIONet",
    "oformer": "oformer:OFormer",
    "fno": "fno:FNO",
}
_registered: dict[str, "type[Operator]"] = {}


class UnknownModelError(DcoError):
    """No operator of that name is installed, or it cannot be imported."""


def register(name: str, operator: "type[Operator]") -> None:
    """Add an operator for this process alone, as a notebook would. The command line needs an entry point."""
    if name.lower() in BUILT_IN:
        raise DcoError(f"The model '{name}' is one of dco's own. Choose another name.")
    _registered[name.lower()] = operator


def _installed() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def model_names() -> list[str]:
    """Ours first, and then the others in the order of their names."""
    return list(dict.fromkeys([*BUILT_IN, *sorted([*_installed(), *_registered])]))


def operator_class(name: str) -> "type[Operator]":
    """The operator of this name. Only installed code is imported, whatever a run's manifest says."""
    from dco_cli.models.operators.base import Operator

    if name in BUILT_IN:
        return EntryPoint(name, f"{__package__}.{BUILT_IN[name]}", ENTRY_POINT_GROUP).load()
    if name in _registered:
        found = _registered[name]
    elif entry := _installed().get(name):
        try:
            found = entry.load()
        except Exception as error:  # a module may raise anything as it is imported
            raise UnknownModelError(f"The model '{name}' cannot be imported from {entry.value}: {error!r}.") from error
    else:
        raise UnknownModelError(
            f"There is no model '{name}'. Choose one of {', '.join(model_names())}, or install the package that has it."
        )
    if not (isinstance(found, type) and issubclass(found, Operator) and hasattr(found, "title")):
        raise UnknownModelError(f"The model '{name}' must be a subclass of dco_cli.operators.Operator, with a title.")
    return found
