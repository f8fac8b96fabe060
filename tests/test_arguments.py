"""A wrong type is refused at the library's front door, and whatever can serve is let in."""

import inspect
import pickle
import pydoc
import re
from datetime import date, timedelta
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import dco_cli
from dco_cli import DcoError
from dco_cli.arguments import with_checked_arguments
from dco_cli.data.store import STORE
from dco_cli.storage.manifests import RunManifest
from tests.training.helpers import train
from tests.weather import weather

FUNCTIONS = [name for name in dco_cli.__all__ if name.islower()]
FIELDS = weather(periods=3)

# Wrong values, each with the parameters for which it is right.
SWITCHES = "resume overwrite tensorboard drop_nan keep_nan dry_run detail figure maps spectra"
WRONG = [
    (object(), ""),
    (b"bytes", ""),
    ([object()], ""),
    ([7, 8, 9], "area quantiles thresholds region"),
    (1j, ""),
    (7, "steps minutes seed seeds imfs years member grid ensemble quantiles thresholds"),
    (2.5, "minutes grid quantiles thresholds"),
    (True, SWITCHES),
    (print, "review"),
    (slice(1), "time"),
]
NOT_TEXT = f"{SWITCHES} steps minutes seed seeds imfs ensemble review kind split engine overlap of"


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


@pytest.fixture(params=[*FUNCTIONS, "Model", "Model.forecast"])
def function(request, run):
    return dco_cli.load(run).forecast if request.param == "Model.forecast" else getattr(dco_cli, request.param)


def test_each_parameter_refuses_each_wrong_value_by_name_before_any_work(function):
    # Should one be let through, the files keep `prepare` from fetching any.
    others = {"files": FIELDS} if "files" in parameters(function) else {}
    for name in parameters(function):
        values = [value for value, right_for in WRONG if name not in right_for.split()]
        if name == "ensemble" and function is dco_cli.train:  # a switch there, and a count elsewhere
            values = [7 if value is True else value for value in values]
        if name in NOT_TEXT.split():
            values.append("ten")
        for value in values:
            with pytest.raises(DcoError, match=f"^`{name}` takes .+, not "):
                function(**others | {name: value})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dco_cli.train(steps="ten"), "`steps` takes a whole number or None, not 'ten'."),
        (lambda: dco_cli.train(device=None), "`device` takes a string, not None."),
        (lambda: dco_cli.evaluate(data=3), "`data` takes a string, a path or None, not 3."),
        (lambda: dco_cli.evaluate(split="dev"), "`split` takes 'train', 'val', 'test' or None, not 'dev'."),
        (
            lambda: dco_cli.forecast(["a.nc", 42]),
            "`files` takes a string, a path, a Dataset, a DataArray, a list of such or None, not a list with 42 in it.",
        ),
    ],
)
def test_the_message_says_what_is_taken_and_what_was_given(call, message):
    with pytest.raises(DcoError, match=f"^{re.escape(message)}$"):
        call()


def test_an_unknown_argument_is_still_pythons_own_error():
    with pytest.raises(TypeError, match="gird"):
        dco_cli.forecast(FIELDS, gird=5)


def test_the_values_of_other_libraries_serve_as_they_did():
    fields = weather()
    data = dco_cli.prepare(
        (fields[name] for name in fields),
        scale=np.str_("native"),
        inputs=fields.data_vars,
        targets={"z500"},
        step=pd.Timedelta("6h"),
        years=2020,
        val_from=date(2020, 3, 1),
        test_from=fields.time.values[48],
        member=np.int64(0),
        overwrite=np.True_,
        drop_nan=None,
        dry_run=0,
        workdir=PurePath("work"),
    )
    facts = dco_cli.inspect(data)
    assert (facts["val_from"], facts["test_from"]) == ("2020-03-01T00:00", "2020-03-03T00:00")
    assert set(xr.open_zarr(data / STORE).data_vars) == {"z500", "t850", "orography"}

    leads = (timedelta(hours=hours) for hours in (6, 12))
    run = train(data, lead=leads, steps=2.0, minutes="5", seed=np.uint8(3), device=torch.device("cpu"))
    manifest = RunManifest.load(run)
    assert (manifest.steps_done, manifest.config.training.seed, len(manifest.leads)) == (2, 3, 2)
    assert dco_cli.forecast(fields, run=run, grid=np.float32(7.2)).longitude[10] == 72


def test_a_dask_cluster_serves_for_its_address():
    class Cluster:
        scheduler_address = "tcp://127.0.0.1:1"

    plans = []
    dco_cli.prepare(weather(), cluster=Cluster(), dry_run=True, review=plans.append)
    assert len(plans) == 1


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_shows_its_own_parameters_and_can_be_pickled(name):
    function = getattr(dco_cli, name)
    kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
    assert kinds.isdisjoint({inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD})
    assert "workdir: " in pydoc.render_doc(function)
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("name", sorted(set(dco_cli.__all__) - {"DcoError", "Model"}))
def test_a_docstring_explains_each_argument_in_order(name):
    function = getattr(dco_cli, name)
    arguments = inspect.getdoc(function).partition("Args:")[2].partition("Returns:")[0]
    assert re.findall(r"^    (\w+): ", arguments, re.M) == parameters(function)


def test_an_interrupt_during_the_check_stays_an_interrupt():
    class Interrupted(type):
        def __instancecheck__(cls, value):
            raise KeyboardInterrupt

    def function(value: Interrupted("Kind", (), {})):
        pass

    with pytest.raises(KeyboardInterrupt):
        with_checked_arguments(function)(1)
