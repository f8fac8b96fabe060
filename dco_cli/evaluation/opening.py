"""Opening what `evaluate` is given. Each thing in turn tells the next which channels to look for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dco_cli.data.stations.report_tables import Sources, as_list
from dco_cli.errors import DcoError
from dco_cli.evaluation.comparison import Comparison, Selection
from dco_cli.evaluation.entrants import Entrants, data_of_files, data_of_runs, labelled, load_runs, open_files
from dco_cli.evaluation.truths import Reading, Truth, data_set_among
from dco_cli.storage.workspace import Location, Workspace


@contextmanager
def open_comparison(
    entrants: Entrants | None,
    truth: Sources | None,
    data: Location | None,
    selection: Selection,
    reading: Reading,
    space: Workspace,
    device: str,
) -> Iterator[Comparison]:
    """The files stay open for the length of the block."""
    given = None if entrants is None else labelled(entrants, space)
    if given == {}:
        raise DcoError("The list of runs to evaluate is empty.")
    sources = [] if truth is None else as_list(truth)
    runs = load_runs(given, space, device)
    run_data = data_of_runs(runs, data, space, has_truth=bool(sources))
    stored_truth, truth_files = data_set_among(sources, space)

    manifests = [run.manifest.data for run in runs.values()] + ([stored_truth.manifest] if stored_truth else [])
    wanted = manifests[0].changing_names if manifests else []
    with ExitStack() as stack:
        others = {label: one for label, one in (given or {}).items() if label not in runs}
        files = open_files(others, space, reading.rename, wanted, stack)
        if runs:
            fitted = next(iter(run_data.values()))
        else:
            fitted = data_of_files(files, data, stored_truth, space, has_truth=bool(sources))
            wanted = wanted or list(next(iter(files.values())).channels)
        observed = Truth.open(truth_files, stored_truth if sources else fitted, wanted, reading, stack)
        yield Comparison(list(given or runs), runs, run_data, files, observed, fitted, selection)
