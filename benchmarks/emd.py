"""The compiled sift beside PyEMD, on one core, with the same sifts and IMFs.

python benchmarks/emd.py FILE.nc...
"""

import sys
import time

import xarray as xr

from dco_cli.emd.decompose import decompose

for path in sys.argv[1:]:
    fields = xr.load_dataarray(path)[:40].values
    fields = (fields - fields.mean()) / fields.std()
    milliseconds = {}
    for engine in ("fast", "pyemd"):
        decompose(fields[:1], 4, engine=engine)
        started = time.perf_counter()
        decompose(fields, 4, engine=engine, threads=1)
        milliseconds[engine] = 1e3 * (time.perf_counter() - started) / len(fields)
    fast, pyemd = milliseconds.values()
    print(f"{fields.shape[1:]}: {fast:.2f} ms a field, PyEMD {pyemd:.1f} ms, {pyemd / fast:.0f} times faster")
