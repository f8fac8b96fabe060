"""The paper's claims, each with the study's verdict on it."""

from datetime import timedelta
from typing import NamedTuple

import pandas as pd

from dco_cli.study.plan import DECOUPLED, NO_EMD, PAPER_RIVALS, PLAIN_LOCATION, SCATTERING, Part, Variant
from dco_cli.study.study import Study
from dco_cli.study.tables import lines
from dco_cli.study.verdicts import TIE_OR_BETTER, Comparison, Scores, compare_overall

_Table = dict[tuple[str, str], Scores]  # of one part at one lead, by preset and label


class Claim(NamedTuple):
    """That the whole DCO has a lower error, in one part, than some models or than one of its ablations."""

    words: str
    part: str
    models: tuple[str, ...] = ("dco",)
    ablation: str = ""


CLAIMS = (
    Claim("DCO beats DeepONet, LOCA and IPOT", "table3", PAPER_RIVALS),
    Claim("It does so at finer queries", "table4", PAPER_RIVALS),
    Claim("It does so zero-shot", "figure2", PAPER_RIVALS),
    Claim("The hybrid location encoding helps", "table5", ablation=PLAIN_LOCATION),
    Claim("EMD beats wavelet scattering", "table5", ablation=SCATTERING),
    Claim("EMD helps", "table5", ablation=NO_EMD),
    Claim("Coupled weights beat decoupled ones", "figure1", ablation=DECOUPLED),
)
_VERDICTS = ("not held", "undecided", "held")
_COLUMNS = ["claim", "preset", "verdict", "against", "lead_percent", "low_percent", "high_percent", "reason"]


def verdicts(study: Study) -> pd.DataFrame:
    """A row for each claim and preset. `lead_percent` is how much more error the rival that decides it has than DCO."""
    parts = {part.key: part for part in study.parts}
    presets = dict.fromkeys(variant.preset for variant in study.searched)
    records = []
    for claim in CLAIMS:
        part = parts.get(claim.part)
        by_lead = [_scores(study, part, lead) for lead in part.leads] if part else []
        for preset in presets:
            rivals = [Variant(model, preset, claim.ablation) for model in claim.models]
            comparisons = _comparisons(study, part, by_lead, rivals) if part else {}
            record = {"claim": claim.words, "preset": preset, **judged(comparisons, len(rivals))}
            if study.seeds == 1 and record["verdict"] != "undecided":
                record["reason"] = ", ".join(filter(None, [str(record["reason"]), "on one seed"]))
            records.append(record)
    return pd.DataFrame(records, columns=_COLUMNS)


def _scores(study: Study, part: Part, lead: timedelta) -> _Table:
    return {(line.preset, line.model): line.scores for line in lines(study, part, lead)}


def _comparisons(study: Study, part: Part, by_lead: list[_Table], rivals: list[Variant]) -> dict[str, Comparison]:
    """By label, those of the rivals that have results at every lead, as DCO must."""
    per_day = study.verification(part.scale, part.leads[0]).cases.per_day
    comparisons = {}
    for rival in rivals:
        keys = (rival.preset, rival.label), (rival.preset, "DCO")
        if all(key in scores for scores in by_lead for key in keys):
            theirs, ours = ([scores[key] for scores in by_lead] for key in keys)
            comparisons[rival.label] = compare_overall(theirs, ours, per_day)
    return comparisons


def _bearing(rival: Comparison) -> str:
    """The verdict on a claim that names this rival alone."""
    if rival.verdict in ("better", "tie") or rival.reason == TIE_OR_BETTER:
        return "not held"
    return "held" if rival.verdict == "worse" else "undecided"


def judged(comparisons: dict[str, Comparison], rivals: int) -> dict[str, object]:
    """One rival that ties or wins refutes a claim. It holds only if all of them are worse."""
    if not comparisons:
        return {"verdict": "undecided", "reason": "it is not in this study"}
    against, decisive = min(
        comparisons.items(), key=lambda item: (_VERDICTS.index(_bearing(item[1])), item[1].difference)
    )
    verdict, reason = _bearing(decisive), decisive.reason
    if decisive.verdict == "tie":
        reason = "a tie"
    if verdict == "held" and len(comparisons) < rivals:
        verdict, reason = "undecided", "some rivals are not in this study"
    return {
        "verdict": verdict,
        "against": against,
        "lead_percent": 100 * decisive.difference,
        "low_percent": 100 * decisive.low,
        "high_percent": 100 * decisive.high,
        "reason": reason,
    }
