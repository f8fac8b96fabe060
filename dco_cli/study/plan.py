"""Which runs the paper's tables and figures need."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from dco_cli.models.operators.registry import operator_class
from dco_cli.sizes import DEFAULT_IMFS
from dco_cli.times import format_duration

PAPER_LEADS = tuple(timedelta(hours=hours) for hours in (3, 6, 9, 12))
PARTS = ("table3", "table4", "table5", "figure1", "figure2", "figure3")
TRIALS = 4  # learning rates for each model
TRIAL_SHARE = 0.15  # of a run's budget, for each learning rate tried
RATE_FACTOR = 3  # between neighbouring learning rates, in the trials and after a run diverges
_FOCUS_LEAD = timedelta(hours=6)

# The grid that scores are taken on: the data's own, the finer one trained on, or the finest.
Scale = Literal["small", "medium", "large"]
NEEDS_TRUTH = ("table4", "table5", "figure2")


@dataclass(frozen=True)
class Variant:
    """A model in one preset, whole or with an ablation: a row of the paper's tables."""

    model: str
    preset: str
    ablation: str = ""  # in words
    changes: dict[str, Any] = field(default_factory=dict, compare=False)  # the ablation, as `[model]` settings

    @property
    def key(self) -> str:
        """Its part of the names of runs and results."""
        ablation_words = self.ablation.replace(",", "").lower().split()
        return "-".join([self.model, self.preset, *ablation_words])

    @property
    def label(self) -> str:
        """Its name in the report."""
        return ", ".join(filter(None, [operator_class(self.model).title, self.ablation]))

    @property
    def settings(self) -> dict[str, Any]:
        """The `[model]` table of its config."""
        uses_emd = operator_class(self.model).uses_emd and not self.changes.get("scattering")
        imfs = DEFAULT_IMFS if uses_emd else 0
        return {"name": self.model, "preset": self.preset, "imfs": imfs, **self.changes}

    @property
    def parent(self) -> "Variant":
        """The unablated model with the same kind of networks, whose learning rate and steps this one takes."""
        return Variant(self.model, "default" if self.changes.get("slots") == "anchored" else self.preset)


def _ablations(preset: str) -> list[Variant]:
    """The whole DCO, and then its ablations. The paper's preset also takes the steps to the default one."""
    changes: dict[str, dict[str, Any]] = {
        "plain location": {"location": "plain"},
        "scattering for EMD": {"scattering": True},
        "no EMD": {"imfs": 0},
    }
    if preset == "paper":
        changes["anchored"] = {"slots": "anchored"}
        changes["anchored, both states"] = changes["anchored"] | {"states": "both"}
        changes["anchored, both states, change"] = changes["anchored, both states"] | {"output": "change"}
    ablated = [Variant("dco", preset, ablation, settings) for ablation, settings in changes.items()]
    return [Variant("dco", preset), *ablated]


@dataclass(frozen=True)
class Experiment:
    """One run of the study."""

    variant: Variant
    lead: timedelta
    on_truth: bool  # whether it learns from a finer truth
    seed: int

    @property
    def name(self) -> str:
        """The name of its run and of its result."""
        truth = "-truth" if self.on_truth else ""
        return f"{self.variant.key}-{format_duration(self.lead)}{truth}-seed{self.seed}"


@dataclass(frozen=True)
class Part:
    """One of the paper's tables or figures."""

    key: str
    title: str
    variants: list[Variant]
    leads: list[timedelta]
    scale: Scale = "small"

    @property
    def on_truth(self) -> bool:
        """Whether its runs learn from a finer truth."""
        return self.scale == "medium"

    def experiments(self, seeds: int) -> list[Experiment]:
        """The runs that it needs. Table 4 also needs DCO trained without the finer truth, to interpolate."""
        runs = [(variant, self.on_truth) for variant in self.variants]
        if self.key == "table4":
            runs += [(variant, False) for variant in self.variants if variant.model == "dco"]
        return [
            Experiment(variant, lead, on_truth, seed)
            for seed in range(seeds)
            for lead in self.leads
            for variant, on_truth in runs
        ]


def next_rate(default: float, losses: dict[float, float]) -> float:
    """The learning rate to try next, to two digits, given the validation loss of each one tried so far.

    First come the default, a third of it and three times it. Then one further out if an end won, or else one between
    the best two.
    """
    first_rates = (default, default / RATE_FACTOR, default * RATE_FACTOR)
    if len(losses) < len(first_rates):
        rate = first_rates[len(losses)]
    else:
        best, second, *_ = sorted(losses, key=lambda tried: (losses[tried], tried))
        if best == min(losses):
            rate = best / RATE_FACTOR
        elif best == max(losses):
            rate = best * RATE_FACTOR
        else:
            rate = (best * second) ** 0.5
    return float(f"{rate:.2g}")


def focus(leads: list[timedelta]) -> timedelta:
    """The lead of the maps and of the search for learning rates."""
    return min(leads, key=lambda lead: abs(lead - _FOCUS_LEAD))


def plan_parts(keys: list[str], models: list[str], presets: list[str], leads: list[timedelta]) -> list[Part]:
    """The parts that `keys` names, for these models, presets and leads."""
    rivals = [Variant(model, preset) for preset in presets for model in models]
    ablated = [variant for preset in presets for variant in _ablations(preset)]
    couplings = [
        variant
        for preset in presets
        for variant in (Variant("dco", preset), Variant("dco", preset, "decoupled", {"coupled": False}))
    ]
    parts = [
        Part("table3", "Table 3: forecasts on the input's grid", rivals, leads),
        Part("table4", "Table 4: finer queries, trained on finer truth", rivals, leads, "medium"),
        Part("table5", "Table 5: ablations, trained on finer truth", ablated, leads, "medium"),
        Part("figure1", "Figure 1: coupled and decoupled weights", couplings, leads),
        Part("figure2", "Figure 2: the finest queries, zero-shot", rivals, [focus(leads)], "large"),
        Part("figure3", "Figure 3: maps", rivals, [focus(leads)]),
    ]
    return [part for part in parts if part.key in keys]
