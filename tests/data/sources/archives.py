"""Thin made-up copies of the archives' layouts, and a loopback server that can misbehave."""

import re
import ssl
import tempfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import trustme
import xarray as xr

from dco_cli.geometry.grid import Grid
from tests.weather import wave

SMALL = Grid.regular(5.625)
LEVELS = [50, 250, 300, 500, 600, 700, 850, 925, 1000]
# The NetCDF name: the long name, the units, and a typical mean and size.
VARIABLES = {
    "z": ("geopotential", "m**2 s**-2", None, 500),
    "t": ("temperature", "K", 260, 5),
    "u": ("u_component_of_wind", "m s**-1", 5, 8),
    "v": ("v_component_of_wind", "m s**-1", 0, 6),
    "q": ("specific_humidity", "kg kg**-1", 1e-3, 1e-4),
    "r": ("relative_humidity", "%", 50, 10),
    "t2m": ("2m_temperature", "K", 285, 8),
    "u10": ("10m_u_component_of_wind", "m s**-1", 0, 4),
    "v10": ("10m_v_component_of_wind", "m s**-1", 0, 3),
}


def field(name, times, levels=LEVELS, grid=SMALL):
    _, units, mean, size = VARIABLES[name]
    lat, lon = np.meshgrid(grid.lat, grid.lon, indexing="ij")
    coords = {"time": times, "lat": grid.lat, "lon": grid.lon}
    values = size * xr.DataArray(wave(times, lat, lon, list(VARIABLES).index(name)), coords)
    if len(name) > 1:
        return (values + mean).astype("f4").rename(name).assign_attrs(units=units)
    level = xr.DataArray(levels, {"level": levels})
    base = 73500 * np.log(1013 / level) if mean is None else mean * (1 + level / 1e4)
    return (values + base).astype("f4").transpose("time", "level", ...).rename(name).assign_attrs(units=units)


def constants(grid=SMALL):
    land = xr.DataArray(np.indices(grid.shape).sum(0) % 7 < 2, {"lat": grid.lat, "lon": grid.lon})
    return xr.Dataset({"lsm": land.astype("f4"), "orography": (land * 800.0).assign_attrs(units="m")})


def hours_of(year):
    return pd.date_range(f"{year}-03-01", periods=28, freq="1h")


def write_zip(root, variable, years, stem=None):
    """`years` maps each year to its DataArray."""
    path = root / f"5.625deg/{variable}/{variable}_5.625deg.zip"
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        for year, values in years.items():
            values.to_netcdf(Path(folder, "year.nc"))
            archive.write(Path(folder, "year.nc"), f"{stem or variable}_{year}_5.625deg.nc")
    return path


def write_weatherbench1(root, names=VARIABLES, first_year=2015):
    (root / "5.625deg/constants").mkdir(parents=True, exist_ok=True)
    constants().to_netcdf(root / "5.625deg/constants/constants_5.625deg.nc")
    for name in names:
        write_zip(root, VARIABLES[name][0], {year: field(name, hours_of(year)) for year in range(first_year, 2019)})


def store_fields(times, grid=SMALL, names=VARIABLES, levels=LEVELS):
    """Fields as WeatherBench 2's stores hold them: long names, longitude first, and float noise on the coordinates.

    Their relative humidity is a fraction with no attributes, and NaN in some years.
    """
    fields = {VARIABLES[name][0]: field(name, times, list(levels), grid) for name in names}
    if "r" in names:
        percent = fields["relative_humidity"]
        fields["relative_humidity"] = (percent / 100).where(percent.time.dt.year != 2017).drop_attrs()
    fixed = constants(grid)
    fields["land_sea_mask"] = fixed.lsm.assign_attrs(units="(0 - 1)", standard_name="land_binary_mask")
    surface = (fixed.orography * 9.80665).astype("f4")
    fields["geopotential_at_surface"] = surface.assign_attrs(units="m**2 s**-2", standard_name="geopotential")
    store = xr.Dataset(fields).rename(lat="latitude", lon="longitude")
    store = store.assign_coords(latitude=store.latitude * (1 - 2e-16), longitude=store.longitude * (1 + 2e-16))
    return store.transpose(..., "longitude", "latitude")


def write_store(path, step, grid=SMALL, names=("z", "t", "q", "t2m"), levels=(500, 700, 850)):
    """Eight times in each year, in chunks of four. Like some real stores, it may lack relative humidity."""
    times = np.concatenate([pd.date_range(str(year), periods=8, freq=step) for year in range(2015, 2019)])
    store = store_fields(times, grid, names, levels)
    encoding = {name: {"chunks": (4, *array.shape[1:])} for name, array in store.items() if "time" in array.dims}
    encoding["time"] = {"units": "hours since 1959-01-01"}
    store.to_zarr(path, mode="w", zarr_format=2, encoding=encoding)


class Files(BaseHTTPRequestHandler):
    """Serves ranges, and gives no length to HEAD. `server.fault(path, span)` may name a way to fail."""

    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def asked_span(self, size):
        """The start and end that the Range header asks for, or None if there is none."""
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not asked:
            return None
        if not asked[1]:
            return max(size - int(asked[2]), 0), size
        return int(asked[1]), min(int(asked[2] or size) + 1, size)

    def do_GET(self):
        self.server.requests.append(self.path)
        path = self.server.root / self.path.lstrip("/")
        if not path.is_file():
            return self.reply(404, b"Not found")
        size = path.stat().st_size
        asked = self.asked_span(size)
        start, end = asked or (0, size)
        if asked and start >= size:
            return self.reply(416, b"")
        with path.open("rb") as file:
            file.seek(start)
            body = file.read(end - start)
        fault = self.server.fault(self.path, range(start, end))
        if fault == "403":
            return self.reply(403, b"Forbidden")
        if fault in ("503", "page"):
            return self.reply(
                503 if fault == "503" else 200, b"<html>Down for repairs</html>", {"Content-Type": "text/html"}
            )
        if fault == "no ranges":
            return self.reply(200, path.read_bytes())
        if fault == "stall":
            return self.server.closing.wait(3)
        if fault == "corrupt":
            body = body[:10] + bytes(len(body) // 2) + body[10 + len(body) // 2 :]
        sent = len(body) // 2 if fault == "cut" else len(body)
        self.server.served.append((self.path, range(start, start + sent)))
        headers = {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if asked else {}
        return self.reply(206 if asked else 200, body, headers, sent)

    def reply(self, status, body, headers=None, sent=None):
        with suppress(ConnectionError):
            self.send_response(status)
            for key, value in {"Content-Length": len(body), **(headers or {})}.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(body[:sent])
            if sent is not None and sent < len(body):
                self.server.closing.wait(0.1)  # a client drops what it has not read when the line goes dead

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # for clients that open many connections at once


@contextmanager
def serving(root, handler=Files, tls=None):
    server = Server(("127.0.0.1", 0), handler)
    server.root, server.closing = root, threading.Event()
    server.requests = []  # the path of each
    server.served = []  # the path and the bytes of each body that was sent
    server.fault = lambda path, span: None
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()


def untrusted_tls():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    return context


def failing(how, times, when=lambda path, span: len(span) > 20_000):
    """A fault for the first so many requests that match. By default they are those for a file's body."""
    left = [how] * times
    return lambda path, span: left.pop() if left and when(path, span) else None
