"""From files, or a public source, to a data set."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from dco_cli.data.dataset import DataSet
from dco_cli.data.files import Files
from dco_cli.data.fingerprint import data_set_fingerprint
from dco_cli.data.naming import Renames
from dco_cli.data.plan import Plan
from dco_cli.data.selection import DataOptions, Selection, select
from dco_cli.data.series import Overlap, Series, open_series
from dco_cli.data.splits import boundaries
from dco_cli.data.store import STORE
from dco_cli.data.writer import THREADS, Holes, write_data_set
from dco_cli.errors import DcoError, listing
from dco_cli.geometry.area import Area, AreaText
from dco_cli.geometry.grid import SCALES_DEG, Grid
from dco_cli.progress import log, track
from dco_cli.storage.manifests import DataManifest
from dco_cli.storage.staging import discard, staged
from dco_cli.storage.workspace import Location, Workspace
from dco_cli.times import Duration, parse_duration, parse_time, parse_years
from dco_cli.variables import parse_channels
from dco_cli.workers import Workers, open_workers


def prepare(
    files: Files | None = None,
    *,
    scale: str | None = None,
    area: AreaText | None = None,
    name: str | None = None,
    inputs: str | Iterable[str] | None = None,
    targets: str | Iterable[str] | None = None,
    step: Duration | None = None,
    val_from: str | datetime | None = None,
    test_from: str | datetime | None = None,
    years: str | int | None = None,
    source: str | None = None,
    url: str | None = None,
    member: str | int | None = None,
    overlap: Overlap | None = None,
    rename: Renames | None = None,
    drop_nan: bool = False,
    keep_nan: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    cluster: str | None = None,
    review: Callable[[Plan], None] = lambda plan: None,
    workdir: Location | None = None,
) -> Path:
    """Make a data set from your files or from ERA5, and return its folder.

    Args:
        files: NetCDF, Zarr, GRIB or zip files, folders, globs, or xarray Datasets. With none, ERA5 is fetched.
        scale: "small", "medium" or "large", or "native" for the files' own grid. Default: small, or native for a
            region.
        area: A region to cut out: north, west, south and east in degrees, such as "60,-20,30,15".
        name: What to call the data set.
        inputs: The channels that a model sees. Default: all in the files, or the paper's 54.
        targets: The channels that it predicts. Default: all changing inputs, or the paper's 5.
        step: The time between two states. Default: the files' own, or 3 hours.
        val_from: The first time of the validation period.
        test_from: The first time of the test period.
        years: The years to keep, such as "2006-2018". Default for a source: 2016-2018.
        source: "weatherbench1", "weatherbench2" or "cds". Default: the first.
        url: A mirror or a local copy of the source. Default: `DCO_SOURCE_URL`.
        member: Which member to read from an ensemble.
        overlap: Which copy to take of a time that comes twice with different values.
        rename: Channels' names for the files' variables, such as `{"H500": "z500"}`.
        drop_nan: Leave out the times that have missing values. Points that are always missing are a mask, and stay.
        keep_nan: Keep missing values that come and go. Such a data set can be a `truth`, where they are skipped.
        overwrite: Replace a data set that has this name.
        dry_run: Work out the plan, and write nothing.
        cluster: The address of a Dask scheduler, whose workers share this machine's files.
        review: Gets the plan before any large work, and may raise to stop it.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.
    """
    if scale is not None and (scale := scale.strip().lower()) not in (*SCALES_DEG, "native"):
        raise DcoError(f"'{scale}' is not a scale. Choose one of {', '.join(SCALES_DEG)} or native.")
    if drop_nan and keep_nan:
        raise DcoError("Give --drop-nan or --keep-nan, not both.")
    holes: Holes = "drop" if drop_nan else "keep" if keep_nan else "refuse"
    options = DataOptions(
        scale,
        None if inputs is None else parse_channels(inputs) or None,
        None if targets is None else parse_channels(targets) or None,
        None if step is None else parse_duration(step),
        None if years is None else parse_years(years),
        None if val_from is None else parse_time(val_from),
        None if test_from is None else parse_time(test_from),
        holes,
        None if area is None else Area.parse(area),
    )
    folders = Workspace(workdir).data

    def approved(plan: Plan) -> bool:
        review(plan)
        plan.require_room()
        return not dry_run

    if files is None:
        from dco_cli.data.sources.fetch import Fetch  # local files need no HTTP client

        if rename or overlap or member is not None:
            raise DcoError("--rename, --member and --overlap are for your own files. Leave them out for a source.")
        fetch = Fetch(source, url, options)
        name = name or fetch.default_name
        if not (overwrite or dry_run):
            folders.require_free(name)
        if approved(fetch.plan(folders.path(name), folders.partial(name))):
            with open_workers(cluster, THREADS) as workers, folders.claim(name, overwrite):
                with open_series(fetch.run(folders.partial(name), workers)) as series:
                    _build(folders.path(name), series, fetch.select(series), holes, workers)
                discard(folders.partial(name))
        return folders.path(name)

    if source or url:
        raise DcoError("Give files or a source (--source, --url), not both.")
    if name and not (overwrite or dry_run):
        folders.require_free(name)
    stem = scale or "data"
    path = folders.path(name or folders.free_name(stem))
    wanted = (options.inputs or []) + (options.targets or [])
    with open_series(files, member, overlap, rename=rename, wanted=wanted) as series:
        selection = select(series, options)
        if approved(Plan(path, series.origin, selection)):
            claim = folders.claim(name, overwrite) if name else folders.claim_free(stem)
            with open_workers(cluster, THREADS) as workers, claim as name:
                _build(path := folders.path(name), series, selection, holes, workers)
    return path


def prepare_on_grid(data: DataSet, grid: Grid, path: Path) -> None:
    """Copy a data set to `path`, with the same channels, times and periods, on another grid."""
    manifest = data.manifest
    split = parse_time(manifest.val_from), parse_time(manifest.test_from)
    options = DataOptions("native", manifest.inputs, manifest.targets, manifest.step, None, *split, "refuse", None)
    with open_series(data.path / STORE) as series, open_workers(None, THREADS) as workers:
        _build(path, series, replace(select(series, options), grid=grid), "refuse", workers)


def _build(path: Path, series: Series, chosen: Selection, holes: Holes, workers: Workers) -> None:
    val_from, test_from = chosen.split
    with staged(path) as folder, track("Preparing", len(chosen.times)) as advance:
        written = write_data_set(
            folder / STORE,
            series,
            chosen.names,
            chosen.times,
            chosen.grid,
            workers,
            source=series.origin,
            holes=holes,
            advance=advance,
            moments_until=val_from,
        )
        if dropped := len(chosen.times) - len(written.times):
            log.warning(f"Dropped {dropped} of {len(chosen.times)} times for their missing values.")
            boundaries(written.times, val_from, test_from)
        if written.masks:
            log.info(f"Masked, where they are always missing: {listing(written.masks)}.")
        fingerprint = data_set_fingerprint(
            written.digest, chosen.inputs, chosen.targets, chosen.grid, chosen.step, val_from, test_from
        )
        DataManifest(
            origin=series.origin,
            fingerprint=fingerprint,
            grid=chosen.grid,
            changing=[series.channels[name] for name in chosen.changing],
            static=[series.channels[name] for name in chosen.names if name not in chosen.changing],
            inputs=chosen.inputs,
            targets=chosen.targets,
            moments=written.moments,
            masks=written.masks,
            with_holes=written.with_holes,
            step=chosen.step,
            time_count=len(written.times),
            start=written.times[0].item(),
            val_from=val_from.item(),
            test_from=test_from.item(),
            end=written.times[-1].item(),
        ).save(folder)
