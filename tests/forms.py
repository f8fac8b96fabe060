"""The same weather, as different centres and tools save it. Each form writes files and returns their names."""

import bz2
import gzip
import zipfile
from pathlib import Path

import eccodes
import numpy as np
import xarray as xr

GRAVITY = 9.80665


def _saved(dataset, name="input.nc", **options):
    dataset.to_netcdf(name, **options)
    return [name]


def _on_levels(clean, z, t, dim, levels, units):
    """Each variable at 500 and 850 hPa, the level that the clean weather lacks being made up."""
    fields = {
        z: xr.concat([clean.z500, clean.z500 - 41000], dim).assign_attrs(units="m**2 s**-2"),
        t: xr.concat([clean.t850 - 25, clean.t850], dim).assign_attrs(units="K"),
    }
    return xr.Dataset(fields, {dim: (dim, levels, {"units": units} if units else {})}).transpose("time", ...)


def descending_latitude(clean):
    return _saved(clean.isel(latitude=slice(None, None, -1)))


def longitude_from_minus_180(clean):
    return _saved(clean.assign_coords(longitude=(clean.longitude + 180) % 360 - 180).sortby("longitude"))


def repeated_360_column(clean):
    closing = clean.isel(longitude=[0]).assign_coords(longitude=[360.0])
    return _saved(xr.concat([clean, closing], "longitude"))


def shuffled_times_and_variables(clean):
    return _saved(clean[["t850", "z500"]].isel(time=np.random.default_rng(0).permutation(clean.sizes["time"])))


def classic_netcdf(clean):
    return _saved(clean, format="NETCDF3_64BIT")


def weatherbench2_zarr(clean):
    fields = _on_levels(clean, "geopotential", "temperature", "level", [500, 850], None)
    fields = fields.transpose("time", "level", "longitude", "latitude")
    fields.assign_coords(latitude=fields.latitude + 1e-13).to_zarr("input.zarr", zarr_format=2)
    return ["input.zarr"]


def zarr_3(clean):
    clean.to_zarr("input.zarr", zarr_format=3, consolidated=False)
    return ["input.zarr"]


def cds_zip_called_nc(clean):
    fields = _on_levels(clean, "z", "t", "pressure_level", [500.0, 850.0], "hPa").rename(time="valid_time")
    fields = fields.assign_coords(number=0, expver=("valid_time", ["0001"] * clean.sizes["time"]))
    with zipfile.ZipFile("download.nc", "w") as archive:
        for name in fields.data_vars:
            archive.write(_saved(fields[[name]], "member.nc")[0], f"data_stream-oper_{name}.nc")
    return ["download.nc"]


def old_cds_expver(clean):
    fields = _on_levels(clean, "z", "t", "level", [500, 850], "millibars")
    is_final = fields.time < fields.time[-1]
    return _saved(xr.concat([fields.where(is_final), fields.where(~is_final)], xr.DataArray([1, 5], dims="expver")))


def ncep_height_and_celsius(clean):
    fields = _on_levels(clean, "hgt", "air", "level", [500.0, 850.0], "millibar").astype(float)
    fields["hgt"] = (fields.hgt / GRAVITY).assign_attrs(units="gpm")
    fields["air"] = (fields.air - 273.15).assign_attrs(units="degC")
    return _saved(fields.rename(latitude="lat", longitude="lon"))


def cmip_pascals_and_noleap(clean):
    fields = _on_levels(clean, "zg", "ta", "plev", [50000.0, 85000.00000001], "Pa").astype(float)
    fields["zg"] = (fields.zg / GRAVITY).assign_attrs(units="m")
    return _saved(fields.convert_calendar("noleap"))


def cf_attributes_alone(clean):
    fields = _on_levels(clean, "alpha", "beta", "k", [500, 850], "hPa").rename(latitude="j", longitude="i", time="n")
    fields.alpha.attrs["standard_name"], fields.beta.attrs["standard_name"] = "geopotential", "air_temperature"
    fields.j.attrs["units"], fields.i.attrs["units"] = "degrees_north", "degrees_east"
    return _saved(fields)


def meshed_coordinates(clean):
    lat, lon = np.meshgrid(clean.latitude, clean.longitude, indexing="ij")
    bare = clean.drop_vars(["latitude", "longitude"]).rename(latitude="y", longitude="x")
    return _saved(bare.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon)))


def write_grib(path, messages):
    """Each message is a map at one time, and its own keys."""
    with Path(path).open("wb") as file:
        for field, own_keys in messages:
            lat, lon, time = field.latitude.values, field.longitude.values, field.time.values.astype("M8[s]").item()
            keys = {"dataDate": int(f"{time:%Y%m%d}"), "dataTime": 100 * time.hour}
            keys |= {"Ni": len(lon), "Nj": len(lat), "bitsPerValue": 24}
            keys |= {"latitudeOfFirstGridPointInDegrees": lat[-1], "latitudeOfLastGridPointInDegrees": lat[0]}
            keys |= {"longitudeOfFirstGridPointInDegrees": lon[0], "longitudeOfLastGridPointInDegrees": lon[-1]}
            keys |= dict.fromkeys(["iDirectionIncrementInDegrees", "jDirectionIncrementInDegrees"], lon[1] - lon[0])
            message = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
            for key, value in (keys | own_keys).items():
                eccodes.codes_set(message, key, value)
            eccodes.codes_set_values(message, field.values[::-1].ravel().astype(float))
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    return [path]


def messages_of(clean, **keys):
    names = {"z500": {"shortName": "z", "level": 500}, "t850": {"shortName": "t", "level": 850}}
    return [(field, own | keys) for name, own in names.items() for field in clean[name]]


def grib_without_a_suffix(clean):
    return write_grib("gfs.t00z.anl", messages_of(clean))


def grib_whose_last_run_has_fewer_steps_and_comes_twice(clean):
    later = clean.isel(time=slice(1, None, 2))
    analyses = messages_of(clean.isel(time=slice(0, None, 2)))
    forecasts = messages_of(later.assign_coords(time=later.time - np.timedelta64(6, "h")), step=6)
    return write_grib("runs.grib", analyses + forecasts + analyses[-1:])


def grib_behind_bulletin_headers(clean):
    header = b"0000477100\x01\r\r\n673\r\r\nHPHK89 LFPW 300000\r\r\n"
    Path("feed").mkdir()
    Path("feed/README").write_text("GRIB files, as they came over the GTS")
    with Path("feed/HPHK89").open("wb") as file:
        for message in messages_of(clean):
            write_grib("one", [message])
            file.write(header + Path("one").read_bytes() + b"\r\r\n\x03")
    return ["feed"]


def gzipped_netcdf(clean):
    Path("input.nc.gz").write_bytes(gzip.compress(clean.to_netcdf()))
    return ["input.nc.gz"]


def folder_of_compressed_grib(clean):
    Path("folder").mkdir()
    Path("folder/notes.txt.gz").write_bytes(gzip.compress(b"not weather"))
    for index, message in enumerate(messages_of(clean)):
        write_grib("one", [message])
        name, compress = (f"{index}.grib2.bz2", bz2.compress) if index % 2 else (f"f{index:03}.gz", gzip.compress)
        Path("folder", name).write_bytes(compress(Path("one").read_bytes()))
    return ["folder"]


def two_grids_in_one_file(clean):
    other = clean.t850.roll(longitude=3, roll_coords=True).rename(latitude="lat_2", longitude="lon_2")
    other.lat_2.attrs["units"], other.lon_2.attrs["units"] = "degrees_north", "degrees_east"
    return _saved(clean[["z500"]].assign(t850=other))


def float32_seconds(clean):
    seconds = clean.time.values.astype("M8[s]").astype("f4")
    return _saved(clean.assign_coords(time=("time", seconds, {"units": "Seconds Since 1970-01-01"})))


def absolute_times_from_cdo(clean):
    days = clean.time.dt.strftime("%Y%m%d").astype(float) + clean.time.dt.hour / 24
    return _saved(clean.assign_coords(time=("time", days.values, {"units": "day as %Y%m%d.%f"})))


def graphcast_durations_and_dates(clean):
    dated = clean.expand_dims("batch").assign_coords(datetime=(("batch", "time"), clean.time.values[None]))
    return _saved(dated.assign_coords(time=clean.time.values - clean.time.values[0]))


def one_member_named_at_every_time(clean):
    return _saved(clean.assign_coords(number=("time", [0] * clean.sizes["time"])).assign_attrs(source=[1, 2]))


def folder_of_overlapping_files(clean):
    Path("folder/deeper").mkdir(parents=True)
    Path("folder/notes.txt").write_text("not weather")
    for name in ("z500", "t850"):
        _saved(clean[[name]].isel(time=slice(None, -1)), f"folder/{name}-early.nc")
        _saved(clean[[name]].isel(time=slice(-3, None)), f"folder/deeper/{name}-late.nc")
    return ["folder"]


def glob_of_single_times(clean):
    for index in range(clean.sizes["time"]):
        _saved(clean.isel(time=index), f"time-{index}.nc")
    return ["time-*.nc"]


FORMS = [
    descending_latitude,
    longitude_from_minus_180,
    repeated_360_column,
    shuffled_times_and_variables,
    classic_netcdf,
    weatherbench2_zarr,
    zarr_3,
    cds_zip_called_nc,
    old_cds_expver,
    ncep_height_and_celsius,
    cmip_pascals_and_noleap,
    cf_attributes_alone,
    meshed_coordinates,
    grib_without_a_suffix,
    grib_whose_last_run_has_fewer_steps_and_comes_twice,
    grib_behind_bulletin_headers,
    gzipped_netcdf,
    folder_of_compressed_grib,
    two_grids_in_one_file,
    float32_seconds,
    absolute_times_from_cdo,
    graphcast_durations_and_dates,
    one_member_named_at_every_time,
    folder_of_overlapping_files,
    glob_of_single_times,
]
