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

# The grid that scores are taken on: the data's own, the finer one trained on, or the finest.
Scale = Literal["small", "medium", "large"]
NEEDS_TRUTH = ("table4", "table5", "figure2")


@dataclass(frozen=True)
class Variant:
    model: str
    preset: str
    ablation: str = ""
    changes: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def key(self) -> str:
        return "-".join([self.model, self.preset, *self.ablation.replace(",", "").lower().split()])

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [operator_class(self.model).title, self.ablation]))

    @property
    def settings(self) -> dict[str, Any]:
        imfs = DEFAULT_IMFS if operator_class(self.model).uses_emd and not self.changes.get("scattering") else 0
        return {"name": self.model, "preset": self.preset, "imfs": imfs, **self.changes}

    @property
    def parent(self) -> "Variant":
        """The unablated model with the same kind of networks, whose learning rate and steps this one takes."""
        return Variant(self.model, "default" if self.changes.get("slots") == "anchored" else self.preset)


def _ablations(preset: str) -> list[Variant]:
    changes: dict[str, dict[str, Any]] = {
        "plain location": {"location": "plain"},
        "scattering for EMD": {"scattering": True},
        "no EMD": {"imfs": 0},
    }
    if preset == "paper":
        changes["anchored"] = {"slots": "anchored"}
        changes["anchored, both states"] = changes["anchored"] | {"states": "both"}
        changes["anchored, both states, change"] = changes["anchored, both states"] | {"output": "change"}
    return [Variant("dco", preset), *(Variant("dco", preset, name, held) for name, held in changes.items())]


@dataclass(frozen=True)
class Experiment:
    variant: Variant
    lead: timedelta
    on_truth: bool
    seed: int

    @property
    def name(self) -> str:
        return f"{self.variant.key}-{format_duration(self.lead)}{'-truth' * self.on_truth}-seed{self.seed}"


@dataclass(frozen=True)
class Part:
    key: str
    title: str
    variants: list[Variant]
    leads: list[timedelta]
    scale: Scale = "small"

    @property
    def on_truth(self) -> bool:
        return self.scale == "medium"

    def experiments(self, seeds: int) -> list[Experiment]:
        """A table trained on finer truth also needs DCO trained without it, to interpolate."""
        coarse = [v for v in self.variants if self.key == "table4" and v.model == "dco"]
        runs = [(variant, self.on_truth) for variant in self.variants] + [(variant, False) for variant in coarse]
        return [
            Experiment(variant, lead, on_truth, seed)
            for seed in range(seeds)
            for lead in self.leads
            for variant, on_truth in runs
        ]


def next_rate(default: float, losses: dict[float, float]) -> float:
    """The default, a third and three times it; then further out if an end won, or else between the best two."""
    rates = sorted(losses)
    if len(rates) < 3:
        return float(f"{default * (1, 1 / 3, 3)[len(rates)]:.2g}")
    best, second, *_ = sorted(rates, key=losses.__getitem__)
    rate = best / 3 if best == rates[0] else best * 3 if best == rates[-1] else (best * second) ** 0.5
    return float(f"{rate:.2g}")


def focus(leads: list[timedelta]) -> timedelta:
    """The lead of the maps and of the search for learning rates."""
    return min(leads, key=lambda lead: abs(lead - timedelta(hours=6)))


def plan_parts(keys: list[str], models: list[str], presets: list[str], leads: list[timedelta]) -> list[Part]:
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
