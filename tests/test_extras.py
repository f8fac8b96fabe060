import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from dco_cli.extras import MODULES
from tests.weather import weather

DECLARED = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["optional-dependencies"]
USES = {
    "cds": "prepare --source cds --url http://127.0.0.1:9",
    "dask": "prepare in.nc --cluster tcp://127.0.0.1:9",
    "fno": "train --model fno",
    "grib": "prepare in.grib",
    "tensorboard": "train --tensorboard",
}


@pytest.mark.parametrize("extra", MODULES)
def test_a_missing_extra_names_its_install_command(dco, monkeypatch, extra):
    weather().to_netcdf("in.nc")
    Path("in.grib").write_bytes(b"GRIB")
    dco("prepare", "in.nc", "--scale", "native")
    monkeypatch.setitem(sys.modules, MODULES[extra], None)
    command = dco(*USES[extra].split(), fails=True).err.partition("Install it with: ")[2]
    assert sorted(shlex.split(command)) == sorted(["pip", "install", *DECLARED[extra]])
