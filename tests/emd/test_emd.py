import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st
from PyEMD import EMD

import dco_cli
from dco_cli import DcoError
from dco_cli.compiling import compiled
from dco_cli.data.dataset import DataSet
from dco_cli.emd import cache
from dco_cli.emd.decompose import decompose, state_imfs
from dco_cli.runs import Run
from dco_cli.storage.manifests import RunManifest
from tests.weather import noisy_weather, weather


def pyemd(field, imfs=4, sifts=8):
    emd = EMD(FIXE=sifts)
    emd.emd(field.astype("f4").astype(float).ravel(), max_imf=imfs)
    return np.pad(emd.imfs, ((0, imfs - len(emd.imfs)), (0, 0))).reshape(imfs, *field.shape)


@given(
    st.integers(0, 10**6), st.integers(3, 300), st.sampled_from(["noise", "walk", "packed", "runs"]), st.integers(1, 10)
)
def test_generated_signals_give_pyemds_imfs(seed, size, kind, sifts):
    random = np.random.default_rng(seed)
    noise = random.normal(size=size)
    runs = np.repeat(noise, random.integers(1, 6, size))
    signal = {"noise": noise, "walk": noise.cumsum(), "packed": (2 * noise).round(), "runs": runs}[kind][None]
    ours = decompose(signal, 4, sifts)
    assert np.isfinite(ours).all()
    try:
        theirs = pyemd(signal, 4, sifts)
    except ValueError:  # its envelopes can fall short of an edge
        assume(False)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    "signal",
    [np.zeros(40), np.full(40, 3.3), np.arange(40.0), np.tile([0.0, 0, 1, 1], 10), np.sin(np.arange(90) / 3).clip(0)],
    ids=["zero", "constant", "ramp", "square", "clipped"],
)
def test_flat_and_constant_fields_give_pyemds_imfs(signal):
    np.testing.assert_allclose(decompose(signal[None], 4), pyemd(signal[None]), atol=1e-6)


@pytest.mark.parametrize(
    "file", ["gfs-2021/5.625deg/z500.nc", "gfs-2026/5.625deg/u10.nc", "gfs-2021/1.40625deg/t2m.nc"]
)
def test_real_fields_give_pyemds_imfs(real_data, file):
    fields = xr.open_dataarray(real_data / file)[:3].values
    fields = (fields - fields.mean()) / fields.std()
    np.testing.assert_allclose(decompose(fields, 4), [pyemd(field) for field in fields], atol=1e-5)


@pytest.mark.parametrize("size", range(5, 14))
def test_signals_with_few_extrema_give_pyemds_imfs(size):
    for signal in np.random.default_rng(size).normal(size=(30, 1, size)):
        np.testing.assert_allclose(decompose(signal, 2, 3), pyemd(signal, 2, 3), atol=1e-5)


def test_the_first_imf_of_two_tones_is_the_faster():
    fast, slow = np.sin(np.arange(2000) / 3), 2 * np.sin(np.arange(2000) / 60)
    np.testing.assert_allclose(decompose((fast + slow)[None], 1)[0, 0, 100:-100], fast[100:-100], atol=0.02)


def test_threads_change_nothing():
    fields = np.random.default_rng(0).normal(size=(21, 8, 16))
    np.testing.assert_array_equal(decompose(fields, 3, threads=1), decompose(fields, 3, threads=3))


def test_both_engines_cache_the_same_16_bit_imfs_of_the_standardised_fields():
    data = DataSet(dco_cli.prepare(weather(periods=12), scale="native"))
    fast, slow = (np.load(dco_cli.features(imfs=3, engine=engine) / "imfs.npy") for engine in ("fast", "pyemd"))
    assert fast.dtype == np.float16 and fast.shape == (12, 2, 3, 8, 16)
    np.testing.assert_allclose(fast, slow, atol=1e-3)
    moments = data.manifest.moments["t850"]
    np.testing.assert_allclose(
        fast[5, 1], pyemd((data.read(["t850"])[5, 0] - moments.mean) / moments.std, 3), atol=2e-3
    )


def test_along_the_axes_each_row_and_column_has_its_own_imfs_in_training_as_in_forecasts():
    data = DataSet(dco_cli.prepare(noisy_weather(), scale="native"))
    flattened = dco_cli.features(imfs=3)
    run = Run(dco_cli.train(steps=1, config={"model": {"imfs": 3, "imfs_along": "axes"}}), "cpu")
    cached = np.load(dco_cli.features(imfs=3, along="axes") / "imfs.npy")[5]
    assert len(list(flattened.parent.glob("*/imfs.npy"))) == 2

    state = data.read(data.manifest.changing_inputs)[5]
    moments = data.manifest.moments[data.manifest.changing_inputs[0]]
    field = (state[0] - moments.mean) / moments.std
    np.testing.assert_allclose(cached[0, [0, 2], 3], pyemd(field[3:4], 2)[:, 0], atol=2e-3)
    np.testing.assert_allclose(cached[0, 1].T, [pyemd(column[None], 1)[0, 0] for column in field.T], atol=2e-3)
    assert cached[0, 1].any()
    np.testing.assert_allclose(run.forecaster.state(torch.from_numpy(state), torch.zeros(())).imfs, cached, atol=2e-3)


def test_the_cache_holds_every_time_in_order_whatever_the_blocks(monkeypatch):
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 7000)
    monkeypatch.setattr(cache, "_PART_BYTES", 4000)
    data = DataSet(dco_cli.prepare(weather(periods=40), scale="native", inputs="t850", targets="z500"))
    # The data set's own chunks count, not the present setting.
    monkeypatch.setattr("dco_cli.geometry.blocks.BLOCK_BYTES", 1e6)
    folder, states = dco_cli.features(data.path), data.read(["t850", "z500"])
    imfs = state_imfs(states[:, :1], [data.manifest.moments["t850"]], 2)
    np.testing.assert_array_equal(np.load(folder / "imfs.npy"), imfs)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-99])])
def test_a_damaged_chunk_is_named_and_leaves_no_cache(damage):
    path = dco_cli.prepare(weather(), scale="native")
    damage(path / "fields.zarr/z500/0.0.0")
    with pytest.raises(DcoError, match=r"Cannot read .*z500.0\.0\.0"):
        dco_cli.features()
    assert not list(path.rglob("*.npy"))


def test_features_are_made_once_and_training_takes_their_count():
    dco_cli.prepare(weather(), scale="native")
    path = dco_cli.features(imfs=3)
    made = (path / "imfs.npy").stat().st_mtime_ns
    assert dco_cli.features(imfs=3) == path
    assert '"imfs": 3' in (dco_cli.train(steps=1) / "manifest.json").read_text()
    assert (path / "imfs.npy").stat().st_mtime_ns == made


def test_by_default_only_the_targets_get_imfs_and_any_cache_that_holds_them_serves():
    data = DataSet(dco_cli.prepare(weather(), scale="native", inputs="z500,t850", targets="t850"))
    expected = state_imfs(data.read(["t850"]), [data.manifest.moments["t850"]], 2)
    np.testing.assert_array_equal(np.load(dco_cli.features() / "imfs.npy"), expected)
    dco_cli.features(imfs=3, of="inputs")
    np.testing.assert_array_equal(cache.CachedImfs(data, 2, ["t850"]).read(np.array([[4, 1]])), expected[None, [4, 1]])


def test_a_cut_cache_is_named():
    dco_cli.prepare(weather(), scale="native")
    path = dco_cli.features() / "imfs.npy"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DcoError, match=r"imfs.npy is damaged"):
        dco_cli.train(steps=1)


def test_later_runs_take_the_count_last_asked_for_and_not_another_runs():
    def default_count():
        return RunManifest.load(dco_cli.train(steps=1)).config.model.imfs

    dco_cli.prepare(weather(), scale="native")
    dco_cli.train(steps=1, config={"model": {"imfs": 4}})
    assert default_count() == 2
    for count in (4, 3, 4):
        dco_cli.features(imfs=count)
        assert default_count() == count


def test_a_kernel_with_nowhere_to_be_cached_still_runs():
    assert compiled()(eval(compile("lambda x: x + 1", "/no/such/file.py", "eval")))(1) == 2
