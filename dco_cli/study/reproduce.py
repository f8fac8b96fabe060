"""The paper's whole study on any data set."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from os import PathLike
from pathlib import Path

from dco_cli.data.dataset import DataSet
from dco_cli.data.naming import Renames
from dco_cli.data.splits import PERIOD_NAMES
from dco_cli.devices import choose_device
from dco_cli.errors import DcoError, listing
from dco_cli.extras import has_extra, install_command
from dco_cli.models.operators.registry import UnknownModelError, model_names, operator_class
from dco_cli.sizes import MAX_SEEDS
from dco_cli.storage.staging import discard
from dco_cli.storage.workspace import MANIFEST, Location, Workspace
from dco_cli.study.plan import NEEDS_TRUTH, PAPER_LEADS, PARTS, plan_parts
from dco_cli.study.report import write_report
from dco_cli.study.results import StudyManifest
from dco_cli.study.search import TRIAL_SHARE, TRIALS
from dco_cli.study.study import Study
from dco_cli.study.truths import Truths
from dco_cli.study.work import carry_out
from dco_cli.text import Words, split_words
from dco_cli.times import Leads, format_duration, parse_leads

_MOST_MINUTES = 10_000_000
# Rough costs on a laptop, for the plan's estimate of the time.
_SETTING_UP_S = 3  # of each run
_SCORING_S_PER_VALUE = 0.15e-6  # of the input
_FIXED_COST_CHANNELS = 10  # the work that does not grow with the input is like that of so many more channels


def reproduce(
    data: Location | None = None,
    *,
    truth: Location | Iterable[Location] | None = None,
    rename: Renames | None = None,
    minutes: float = 60,
    seeds: int = 1,
    only: Words | None = None,
    models: Words | None = None,
    presets: Words | None = None,
    leads: Leads | None = None,
    name: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    dry_run: bool = False,
    review: Callable[[dict[str, str]], None] = lambda plan: None,
    workdir: Location | None = None,
) -> Path:
    """Run the paper's study on a data set, or resume it, and write its report.

    If some runs fail, the report is written without them, and then a `DcoError` names them.

    Args:
        data: A data set's name or folder. Default: the newest.
        truth: Finer data sets or finer files of the same times. Without any, the data is its own finer truth, for
            runs that read a copy at half the resolution.
        rename: The channels' names for variables of the `truth` files that have others, such as `{"H500": "z500"}`.
        minutes: The training time of all runs together. To train those again that have not converged, resume with more.
        seeds: How many times to train each model.
        only: Some of "table3", "table4", "table5", "figure1", "figure2" and "figure3". Default: all.
        models: The models to compare, such as "dco,deeponet". Default: all that are installed.
        presets: Some of "global", "paper" and "default". Default: the last two.
        leads: The lead times. Default: those of 3, 6, 9 and 12 hours that the data allows, or else one step.
        name: What to call the study. Default: the data set's name.
        device: "auto", "cpu", "cuda" or "cuda:N".
        overwrite: Start afresh, in place of the study that has this name.
        dry_run: Stop once `review` has seen the plan.
        review: A function that gets the plan, as lines of text by their titles, before any work. It may raise to
            stop the study.
        workdir: The work folder. Default: `DCO_WORKDIR`, or `./dco-work`.

    Returns:
        The path of the HTML report, beside which lie `results.csv`, `tables/` and `figures/`. A dry run writes none.
    """
    if not (0 < minutes <= _MOST_MINUTES and 1 <= seeds <= MAX_SEEDS):
        raise DcoError(f"--minutes must be above 0 and up to {_MOST_MINUTES:,}, and --seeds from 1 to {MAX_SEEDS}.")
    hardware = choose_device(device)
    space, dataset = Workspace(workdir), DataSet.find(data, workdir)
    notes: list[str] = []
    truth_sources = [truth] if isinstance(truth, str | PathLike) else list(truth or [])
    truths = Truths(dataset, truth_sources, space, rename)
    chosen_models = _among(models, model_names(), "--models")
    if models is None:
        chosen_models = [model for model in chosen_models if _is_usable(model, notes)]
    titles = [operator_class(model).title for model in chosen_models]
    if alike := [model for model, title in zip(chosen_models, titles, strict=True) if titles.count(title) > 1]:
        raise DcoError(f"The models {listing(alike)} share a title. Give each its own, or choose one with --models.")
    name = name or dataset.name
    folder = space.studies.path(name)
    stored = StudyManifest.load(folder) if (folder / MANIFEST).exists() and not overwrite else None
    keys = _part_keys(stored.parts if stored and only is None else only, truths, notes)
    chosen_presets = _among(
        "paper,default" if presets is None else presets, ("global", "paper", "default"), "--presets"
    )
    chosen_leads = _leads(dataset, leads, notes)

    renamed_presets = stored.renamed_presets if stored else {}
    parts = plan_parts(keys, chosen_models, chosen_presets, chosen_leads, bool(truths), renamed_presets)
    for part in parts:
        truths.require_fit(part)
    first_minutes = min(minutes, stored.minutes) if stored else minutes
    study = Study(folder, dataset, truths, parts, seeds, first_minutes, minutes, device, notes)
    manifest = StudyManifest(
        fingerprint=dataset.manifest.fingerprint,
        parts=keys,
        models=chosen_models,
        presets=chosen_presets,
        leads=[format_duration(lead) for lead in chosen_leads],
        seeds=seeds,
        minutes=first_minutes,
        device=hardware.type,
        truth=truths.identities(),
        renamed_presets=renamed_presets,
    )
    if not overwrite:
        _require_same(study.folder, manifest)
    review(_plan(study, manifest, overwrite))
    if dry_run:
        return study.folder / "report.html"
    with space.studies.claim(name, may_exist=True):
        if overwrite:
            discard(study.folder)
        _require_same(study.folder, manifest)
        manifest.save(study.folder)
        carry_out(study)
        report = write_report(study)
    if study.failures:
        raise DcoError(
            f"These runs failed: {listing(study.failures)}. The report, without them and with the causes, is at "
            f"{report}. The same command tries them again."
        )
    return report


def _part_keys(only: Words | None, truths: Truths, notes: list[str]) -> list[str]:
    """The parts to do. One that can have no finer truth is an error if it was named, and else goes into `notes`."""
    keys = _among(only, PARTS, "--only")
    lacking = [] if truths else [key for key in keys if key in NEEDS_TRUTH]
    if not lacking:
        return keys
    if truths.coarse_grid:
        notes.append(
            f"With no --truth, the inputs of {listing(lacking)} are the data regridded to {truths.coarse_grid}, and "
            "the data itself is their finer truth."
        )
        return keys
    advice = f"{listing(lacking)} need(s) a finer --truth, as the data's grid is too small to be made coarser."
    if only is not None:
        raise DcoError(advice)
    notes.append(f"Left out: {advice}")
    return [key for key in keys if key not in lacking]


def _is_usable(model: str, notes: list[str]) -> bool:
    """Whether a model can be trained here. If not, `notes` gets the reason."""
    try:
        extra = operator_class(model).extra
    except UnknownModelError as error:
        notes.append(f"Left out: {error}")
        return False
    if extra and not has_extra(extra):
        notes.append(f"The model {model} is left out: it needs `{install_command(extra)}`.")
        return False
    return True


def _among(given: Words | None, choices: Sequence[str], option: str) -> list[str]:
    """The `choices` that are given, in their own order. None is all of them."""
    words = list(choices) if given is None else [word.lower() for word in split_words(given)]
    if not words or set(words) - set(choices):
        raise DcoError(f"{option} takes some of {', '.join(choices)}, not '{','.join(words)}'.")
    return [choice for choice in choices if choice in words]


def _leads(data: DataSet, given: Leads | None, notes: list[str]) -> list[timedelta]:
    """Those given, or else those of the paper that every period has samples for. The others go into `notes`."""
    step = data.manifest.step
    if given is not None:
        leads = parse_leads(given)
        for lead in leads:
            for split in PERIOD_NAMES:
                data.windows(split, lead)  # which says why, if there are none
        return leads
    leads = [lead for lead in PAPER_LEADS if all(data.has_windows(split, lead) for split in PERIOD_NAMES)]
    if ruled_out := [format_duration(lead) for lead in PAPER_LEADS if lead not in leads]:
        notes.append(f"The data set's times, {format_duration(step)} apart, rule out the leads {listing(ruled_out)}.")
    return leads or _leads(data, [step], notes)


def _require_same(folder: Path, wanted: StudyManifest) -> None:
    """Refuse to resume a study with other options than it was started with."""
    if not (folder / MANIFEST).exists():
        return
    stored = StudyManifest.load(folder).model_dump(exclude={"versions"})
    asked = wanted.model_dump()
    if changes := [f"{key} {value}" for key, value in stored.items() if value != asked[key]]:
        raise DcoError(
            f"The study '{folder.name}' was started with {'; '.join(changes)}. Resume it with the same options, "
            "choose another --name, or replace it with --overwrite."
        )


def _plan(study: Study, manifest: StudyManifest, afresh: bool) -> dict[str, str]:
    """What is still to do and how long it will take, in words."""
    experiments = list(study.experiments) if afresh else study.remaining()
    searches = dict.fromkeys(experiment.variant.parent for experiment in experiments)
    names = [variant.trial_name(number) for variant in searches for number in range(TRIALS)]
    trials = [name for name in names if afresh or not study.results.get(name)]
    planned_minutes = sum(
        study.run_minutes if afresh else study.longer_minutes(one) or study.run_minutes for one in experiments
    )
    spare_minutes = 0 if afresh else max(0, study.spare_minutes)
    training_minutes = planned_minutes + TRIAL_SHARE * study.run_minutes * len(trials) + spare_minutes
    data = study.data
    test_times = len(data.times[data.period("test")])
    test_values = test_times * data.grid.size * (len(data.manifest.inputs) + _FIXED_COST_CHANNELS)
    setting_up_s = _SETTING_UP_S * (len(trials) + len(experiments))
    other_minutes = (setting_up_s + _SCORING_S_PER_VALUE * test_values * len(experiments)) / 60
    return {
        "Data": f"{data.name}: {data.manifest.origin}",
        "Parts": ", ".join(manifest.parts),
        "Models": f"{', '.join(manifest.models)}; presets {', '.join(manifest.presets)}",
        "Leads": ", ".join(manifest.leads),
        "Runs": f"{len(experiments)} of {len(study.experiments)} to do, {60 * study.run_minutes:.0f} s each, "
        f"after {len(trials)} short trials of rate, size and regularisation",
        "Time": f"up to {training_minutes:.1f} minutes of training, "
        f"and roughly {other_minutes:.0f} of setting up and scoring",
        **{f"Note {number}": note for number, note in enumerate(study.notes, 1)},
    }
