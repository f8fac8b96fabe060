"""The skill horizon: how far ahead a finished run beats the simple baselines on the validation period."""

from datetime import timedelta

import numpy as np

from dco_cli.data.dataset import DataSet
from dco_cli.evaluation.sums import Sums
from dco_cli.evaluation.verification import LabelledSums, Verification, round_leads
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
    leads = round_leads(task, data, "val")
    most_times = max(_LEAST_TIMES, most_passes // (len(members.numbers) * (leads[-1] // task.step)))
    verification = Verification(data, data, "val", leads, [task.step], most_times)

    # A rollout that leaves the plausible range has no skill from there on.
    scored = list(leads)
    by_lead: dict[timedelta, LabelledSums] = {}
    while scored and not by_lead:
        try:
            by_lead = verification.run_sums(run, scored, members)
        except ImplausibleError as error:
            log.warning(str(error))
            scored = [lead for lead in scored[:-1] if lead < error.lead]

    def score(sums: Sums) -> np.ndarray:
        return sums.ensemble_scores()["crps"] if is_ensemble else sums.rmse

    horizons = dict.fromkeys(task.main_targets, timedelta(0))
    still_wins = np.ones(len(horizons), bool)
    for lead in scored:
        baselines = verification.baseline_sums(lead, len(members.numbers)).values()
        still_wins &= score(by_lead[lead][""]) < np.min([score(sums) for sums in baselines], 0)
        horizons |= {name: lead for name, wins in zip(horizons, still_wins, strict=True) if wins}
        if not still_wins.any():
            break
    forecasts = len(verification.windows[leads[-1]])
    return Skill(score="CRPS" if is_ensemble else "RMSE", horizons=horizons, reach=leads[-1], forecasts=forecasts)
