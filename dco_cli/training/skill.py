"""The skill horizon: how far ahead a finished run beats the simple baselines on the validation period."""

from datetime import timedelta
from functools import partial

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.evaluation.cases import round_leads
from dco_cli.evaluation.scoring import Tally
from dco_cli.evaluation.verification import Verification
from dco_cli.plausibility import ImplausibleError
from dco_cli.progress import log
from dco_cli.runs import Run
from dco_cli.storage.manifests import Skill

_MEMBERS = 4  # the fair CRPS does not depend on their number
_LEAST_TIMES = 4


def skill_of(run: Run, data: DataSet, most_passes: int) -> Skill:
    """Score the run as `evaluate --split val` would, from as many initial times as take about `most_passes`."""
    task, is_ensemble = run.task, run.manifest.spec.is_ensemble
    members = run.members(_MEMBERS if is_ensemble else None)
    seen = data.seen_as(task.step, data.manifest.targets)
    leads = round_leads(task, partial(seen.has_windows, "val"))
    most_times = max(_LEAST_TIMES, most_passes // (len(members.numbers) * (leads[-1] // task.step)))
    verification = Verification.of_period(data, data, "val", leads, [task.step], most_times)

    # A rollout that leaves the plausible range has no skill from there on.
    scored, of_run = list(leads), Tally()
    while scored and not of_run.sums:
        try:
            of_run = verification.score_run(run, scored, members)
        except ImplausibleError as error:
            log.warning(str(error))
            scored = [lead for lead in scored[:-1] if lead < error.lead]

    def scores(tally: Tally, lead: timedelta) -> list[np.ndarray]:
        by_model = (tally.sums[lead, label] for label in tally.labels(lead))
        return [sums.mean(sums.crps) if is_ensemble else sums.rmse for sums in by_model]

    horizons = dict.fromkeys(task.main_targets, timedelta(0))
    still_wins = np.ones(len(horizons), bool)
    of_baselines = verification.score_baselines(len(members.numbers)) if scored else Tally()
    for lead in scored:
        still_wins &= scores(of_run, lead)[0] < np.min(scores(of_baselines, lead), 0)
        horizons |= {name: lead for name, wins in zip(horizons, still_wins, strict=True) if wins}
    forecasts = len(verification.cases.at(leads[-1]))
    return Skill(score="CRPS" if is_ensemble else "RMSE", horizons=horizons, reach=leads[-1], forecasts=forecasts)
