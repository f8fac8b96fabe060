"""The models by name. Adding one takes its file and a line here."""

from dco_cli.errors import DcoError
from dco_cli.models import dco, deeponet, fno, ipot, loca, mionet, oformer
from dco_cli.models.operator import Operator

MODELS: dict[str, type[Operator]] = {
    "dco": dco.DCO,
    "deeponet": deeponet.DeepONet,
    "loca": loca.LOCA,
    "ipot": ipot.IPOT,
    "mionet": mionet.MIONet,
    "oformer": oformer.OFormer,
    "fno": fno.FNO,
}


def operator_class(name: str) -> type[Operator]:
    if name not in MODELS:
        raise DcoError(f"There is no model '{name}'. Choose one of {', '.join(MODELS)}.")
    return MODELS[name]
