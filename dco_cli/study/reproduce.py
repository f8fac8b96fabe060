"""The paper's whole study on any data set."""

from collections.abc import Callable, Sequence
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
from dco_cli.study.plan import NEEDS_TRUTH, PAPER_LEADS, PARTS, TRIAL_SHARE, plan_parts
from dco_cli.study.report import write_report
from dco_cli.study.results import StudyManifest
from dco_cli.study.study import Study
from dco_cli.study.truths import Truths
from dco_cli.text import Words, split_words
from dco_cli.times import Leads, format_duration, parse_leads


def reproduce(
    data: Location | None = None,
    *,
    truth: Location | Sequence[Location] | None = None,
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
    """Run or resume the study, and return the path of its HTML report. See `dco reproduce --help`.

    `minutes` is the training time of all runs together. `review` sees the plan first, and may raise to stop it.
    If some runs fail, the report is written without them, and then an error names them.
    """
    if not (0 < minutes <= 1e7 and 1 <= seeds <= MAX_SEEDS):
        raise DcoError(f"--minutes must be above 0 and up to 10 million, and --seeds from 1 to {MAX_SEEDS}.")
    hardware = choose_device(device)
    space, dataset = Workspace(workdir), DataSet.find(data, workdir)
    notes: list[str] = []
    truths = Truths(dataset, [truth] if isinstance(truth, str | PathLike) else truth or [], space, rename)
    keys, chosen_models = _among(only, PARTS, "--only"), _among(models, model_names(), "--models")
    if models is None:
        chosen_models = [model for model in chosen_models if _is_usable(model, notes)]
    if not truths and (lacking := [key for key in keys if key in NEEDS_TRUTH]):
        advice = (
            f"{listing(lacking)} need(s) the targets on a finer grid, at the same times. Give such files, or a data "
            "set, as --truth. For ERA5, make one with `dco prepare --scale large "
            f"--inputs {','.join(dataset.manifest.targets)},orography,lsm` and the same --source and --years."
        )
        if only is not None:
            raise DcoError(advice)
        keys = [key for key in keys if key not in lacking]
        notes.append(f"Left out: {advice}")
    chosen_presets, chosen_leads = _among(presets, ("paper", "default"), "--presets"), _leads(dataset, leads, notes)

    name = name or dataset.name
    parts = plan_parts(keys, chosen_models, chosen_presets, chosen_leads)
    for part in parts:
        truths.require_fit(part)
    study = Study(space.studies.path(name), dataset, truths, parts, seeds, minutes, device, notes)
    manifest = StudyManifest(
        fingerprint=dataset.manifest.fingerprint,
        parts=keys,
        models=chosen_models,
        presets=chosen_presets,
        leads=[format_duration(lead) for lead in chosen_leads],
        seeds=seeds,
        minutes=minutes,
        device=hardware.type,
        truth=truths.identities(),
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
        study.work()
        report = write_report(study)
    if study.failures:
        raise DcoError(
            f"These runs failed: {listing(study.failures)}. The report, without them and with the causes, is at "
            f"{report}. The same command tries them again."
        )
    return report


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
    words = list(choices) if given is None else [word.lower() for word in split_words(given)]
    if not words or set(words) - set(choices):
        raise DcoError(f"{option} takes some of {', '.join(choices)}, not '{','.join(words)}'.")
    return [choice for choice in choices if choice in words]


def _leads(data: DataSet, given: Leads | None, notes: list[str]) -> list[timedelta]:
    step = data.manifest.step
    if given is not None:
        leads = parse_leads(given)
        for lead in leads:
            for split in PERIOD_NAMES:
                data.windows(split, lead)
        return leads
    leads = [lead for lead in PAPER_LEADS if all(data.has_windows(split, lead) for split in PERIOD_NAMES)]
    if ruled_out := [format_duration(lead) for lead in PAPER_LEADS if lead not in leads]:
        notes.append(f"The data set's times, {format_duration(step)} apart, rule out the leads {listing(ruled_out)}.")
    if not leads:
        raise DcoError(f"{notes[-1]} Choose others with --leads.")
    return leads


def _require_same(folder: Path, wanted: StudyManifest) -> None:
    if not (folder / MANIFEST).exists():
        return
    held, asked = (m.model_dump(exclude={"versions"}) for m in (StudyManifest.load(folder), wanted))
    if changes := [f"{key} {held[key]}" for key in held if held[key] != asked[key]]:
        raise DcoError(
            f"The study '{folder.name}' was started with {'; '.join(changes)}. Resume it with the same options, "
            "choose another --name, or replace it with --overwrite."
        )


def _plan(study: Study, manifest: StudyManifest, afresh: bool) -> dict[str, str]:
    trials, experiments = (list(study.trials), list(study.experiments)) if afresh else study.left()
    training = study.run_minutes * (len(experiments) + TRIAL_SHARE * len(trials))
    data = study.data
    # Rough costs on a laptop: of setting a run up, and of scoring a million input values.
    test_values = len(data.times[data.period("test")]) * data.grid.size * (10 + len(data.manifest.inputs))
    other = (3 * (len(trials) + len(experiments)) + 0.15 * len(experiments) * test_values / 1e6) / 60
    return {
        "Data": f"{data.name}: {data.manifest.origin}",
        "Parts": ", ".join(manifest.parts),
        "Models": f"{', '.join(manifest.models)}; presets {', '.join(manifest.presets)}",
        "Leads": ", ".join(manifest.leads),
        "Runs": f"{len(experiments)} of {len(study.experiments)} to do, {60 * study.run_minutes:.0f} s each, "
        f"after {len(trials)} short trials of learning rates",
        "Time": f"{training:.1f} minutes of training, and roughly {other:.0f} of setting up and scoring",
        **{f"Note {number}": note for number, note in enumerate(study.notes, 1)},
    }
