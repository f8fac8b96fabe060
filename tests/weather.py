"""Made-up weather whose future is known: waves that travel east at a steady speed."""

import numpy as np
import pandas as pd
import xarray as xr

from dco_cli.geometry.grid import Grid

GLOBE = Grid.regular(22.5)
REGION = Grid.of(np.arange(48, 57.0), np.arange(-6, 6.0))
CHANNELS = {"z500": (55000, 800, "m2 s-2"), "t850": (275, 6, "K")}


def wave(times, lat_deg, lon_deg, seed=0, sharpness=1):
    """Of about unit size: (times, *points)."""
    random = np.random.default_rng(seed)
    hours = (np.asarray(times, "datetime64[s]").astype(float) / 3600).reshape(-1, *[1] * np.ndim(lat_deg))
    lat, lon = np.deg2rad(lat_deg), np.deg2rad(lon_deg) * sharpness
    total = np.sin(lat) + 0 * hours
    for number, row in ((1, 1), (2, 2), (3, 1), (2, 3)):
        phase, speed = random.uniform(0, 6), random.uniform(0.05, 0.09)
        total = total + 0.7 * np.cos(lat) ** 2 * np.cos(row * lat * sharpness) * np.cos(
            number * lon - speed * hours + phase
        )
    return total


def weather(grid=GLOBE, periods=60, step="6h", start="2020-02-20", times=None):
    times = pd.date_range(start, periods=periods, freq=step) if times is None else times
    lat, lon = np.meshgrid(grid.lat, grid.lon, indexing="ij")
    sharpness = 1 if grid.wraps else 15
    dims = ("time", "latitude", "longitude")
    fields = {
        name: (dims, (mean + size * wave(times, lat, lon, seed, sharpness)).astype("f4"), {"units": units})
        for seed, (name, (mean, size, units)) in enumerate(CHANNELS.items())
    }
    fields["orography"] = (dims[1:], 500 + 400 * np.cos(np.deg2rad(lat)) * np.sin(np.deg2rad(5 * lon)), {"units": "m"})
    coords = {"time": times, "latitude": grid.lat, "longitude": grid.lon}
    return xr.Dataset(fields, coords, {"source": "Simulated waves"})


NOISE_MEMORY = 0.8


def noisy_weather(periods=240):
    """Winds known only in distribution: a point keeps `NOISE_MEMORY` of its value, and has a variance of 1."""
    fields = weather(periods=periods).drop_vars(list(CHANNELS))
    random = np.random.default_rng(0)
    for name in ("u10", "v10"):
        values = random.standard_normal((periods, *GLOBE.shape))
        for time in range(1, periods):
            values[time] = NOISE_MEMORY * values[time - 1] + (1 - NOISE_MEMORY**2) ** 0.5 * values[time]
        fields[name] = ("time", "latitude", "longitude"), values.astype("f4"), {"units": "m s-1"}
    return fields
