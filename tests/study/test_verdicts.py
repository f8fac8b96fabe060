"""How the study chooses settings, and judges models and claims."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dco_cli.study.claims import judged
from dco_cli.study.exports import save_table
from dco_cli.study.results import Result
from dco_cli.study.search import Tuning, best_tuning, next_rate
from dco_cli.study.verdicts import (
    STILL_IMPROVING,
    TIE_OR_BETTER,
    TOO_WIDE,
    Comparison,
    Scores,
    compare,
    compare_overall,
    stuck_at,
)


def scores(*rmse_by_seed, **facts):
    """With the same error in every forecast, so that the seeds are all that is uncertain."""
    return Scores(np.square(rmse_by_seed, dtype=float)[:, None, None].repeat(50, 1), **facts)


@pytest.mark.parametrize(
    ("losses", "rate"), [((3, 2, 1), 9), ((1, 2, 3), 1 / 9), ((3, 1, 2), 3**0.5), ((2, 1, math.inf), 3**-0.5)]
)
def test_the_fourth_rate_goes_past_an_end_that_won_or_else_between_the_best_two(losses, rate):
    assert next_rate(dict(zip((1 / 3, 1, 3), losses, strict=True))) == pytest.approx(rate)


def test_a_trial_must_be_clearly_better_to_win():
    assert best_tuning([(Tuning(), 1), (Tuning(rate=3), 0.995)]) == Tuning()
    assert best_tuning([(Tuning(), math.inf), (Tuning(rate=3), 1), (Tuning(width=2), 0.98)]) == Tuning(width=2)


def test_a_run_has_converged_if_its_second_half_gained_little_and_it_beats_persistence():
    curves = ([(5, 1.0), (10, 0.81)], [(5, 1.0), (10, 0.99)], [(5, 1.0), (10, 1.2)], [(10, 1.0)])
    results = [Result(steps=10, curve=curve) for curve in curves]
    assert results[0].last_gain == pytest.approx(0.1)
    assert [result.is_settled for result in results] == [False, True, True, False]
    assert not results[1].model_copy(update={"beats_persistence": False}).is_settled


@pytest.mark.parametrize(
    ("model", "reference", "verdict", "reason"),
    [
        (scores(110), scores(100), "worse", ""),
        (scores(90), scores(100), "better", ""),
        (scores(100.5), scores(100), "tie", ""),
        (scores(110, last_gain=0.02), scores(100), "worse", ""),
        (scores(110, last_gain=0.05), scores(100), "inconclusive", STILL_IMPROVING),
        (scores(110, last_gain=0.05), scores(100, last_gain=0.05), "worse", ""),
        (scores(90), scores(100, last_gain=0.06), "inconclusive", STILL_IMPROVING),
        (scores(100), scores(100, last_gain=0.02), "inconclusive", STILL_IMPROVING),
        (scores(110, last_gain=math.nan), scores(100), "inconclusive", STILL_IMPROVING),
        (scores(99.0, 99.4), scores(99.9, 100.1), "inconclusive", TIE_OR_BETTER),
        (scores(100, 104), scores(99, 101), "inconclusive", TOO_WIDE),
        (scores(200, stuck_at="persistence"), scores(100), "not learned", "it never left persistence"),
        (scores(100), scores(200, stuck_at="climatology"), "inconclusive", "DCO never left climatology"),
    ],
)
def test_a_verdict_needs_a_clear_interval_that_more_training_would_not_move(model, reference, verdict, reason):
    (comparison,) = compare(model, reference, forecasts_per_day=1)
    assert (comparison.verdict, comparison.reason) == (verdict, reason)


def test_the_seeds_part_of_the_interval_is_students():
    ours, theirs = [101, 104, 102.5], [99, 100, 101.5]
    (comparison,) = compare(scores(*ours), scores(*theirs), forecasts_per_day=1)
    low, high = stats.ttest_ind(ours, theirs).confidence_interval()
    assert comparison.high - comparison.low == pytest.approx(high - low)


def test_over_all_targets_and_leads_each_counts_by_its_relative_error():
    reference = Scores(np.ones((1, 20, 2)) * [1e6, 1])
    overall = compare_overall([Scores(reference.squares * [1, 4]), reference], [reference, reference], 1)
    assert overall.difference == pytest.approx(((1 + 2 + 1 + 1) / (1 + 1 / 2 + 1 + 1)) ** 0.5 - 1)
    even_trade = compare_overall([Scores(reference.squares * [0.5, 2])], [reference], 1)
    assert even_trade.verdict == "tie"


@pytest.mark.parametrize(
    ("rmse", "predicts_change", "baseline"),
    [
        (99, True, "persistence"),
        (150, True, "persistence"),
        (95, True, ""),
        (101, False, "persistence"),
        (150, False, ""),
        (299, False, "climatology"),
    ],
)
def test_a_model_that_never_left_a_baseline_is_flagged(rmse, predicts_change, baseline):
    baselines = {"persistence": scores(100), "climatology": scores(300)}
    assert stuck_at(scores(rmse), baselines, predicts_change) == baseline


@pytest.mark.parametrize(
    ("rivals", "verdict"),
    [
        (["worse", "worse"], "held"),
        (["worse"], "undecided"),
        (["worse", "not learned"], "undecided"),
        (["inconclusive", "tie"], "not held"),
        (["better"], "not held"),
        ([], "undecided"),
    ],
)
def test_a_claim_holds_only_against_every_rival_and_falls_to_one(rivals, verdict):
    comparisons = {str(number): Comparison(0, 0, 0, one, "") for number, one in enumerate(rivals)}
    assert judged(comparisons, rivals=2)["verdict"] == verdict


def test_a_claim_falls_to_a_rival_that_is_at_worst_tied():
    assert judged({"rival": Comparison(-0.01, -0.02, 0.005, "inconclusive", TIE_OR_BETTER)}, 1)["verdict"] == "not held"


def test_users_text_stays_text_in_a_tables_files(tmp_path):
    save_table(pd.DataFrame({"model": ["a_b"], "=x & y": [1234.567]}), tmp_path, "one", r"=50% \input{secret}")
    assert (tmp_path / "tables/one.csv").read_text().splitlines() == [
        "model,'=x & y,data",
        r"a_b,1234.57,'=50% \input{secret}",
    ]
    latex = (tmp_path / "tables/one.tex").read_text()
    assert r"=x \& y" in latex and r"a\_b & 1235 \\" in latex and r"50\% \textbackslash input\{secret\}" in latex
