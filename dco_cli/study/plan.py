"""Which runs the paper's tables and figures need."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal

from dco_cli.models.operators.registry import operator_class
from dco_cli.sizes import DEFAULT_IMFS
from dco_cli.times import format_duration

PAPER_LEADS = tuple(timedelta(hours=hours) for hours in (3, 6, 9, 12))
PARTS = ("table3", "table4", "table5", "figure1", "figure2", "figure3")
PAPER_RIVALS = ("deeponet", "loca", "ipot")
PLAIN_LOCATION, SCATTERING, NO_EMD, DECOUPLED = "plain location", "scattering for EMD", "no EMD", "decoupled"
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
    trained_as: str = field(default="", compare=False)  # today's name of the preset, if a stored study has another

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
        return {"name": self.model, "preset": self.trained_as or self.preset, "imfs": imfs, **self.changes}

    @property
    def predicts_change(self) -> bool:
        """If so, it starts from persistence."""
        return self.preset == "default" or self.changes.get("output") == "change"

    @property
    def has_parents_slots(self) -> bool:
        """Whether its slots have the same number and size. Other ablations leave those to the model's defaults."""
        return set(self.changes) <= {"location", "scattering", "imfs"}

    @property
    def parent(self) -> "Variant":
        """The model with no ablation."""
        return replace(self, ablation="", changes={})

    def trial_name(self, number: int) -> str:
        """The name of a run of its search, and of that run's result."""
        return f"search-{self.key}-{number}"

    def ablated(self, ablation: str, changes: dict[str, Any]) -> "Variant":
        """The same model with these settings."""
        return replace(self, ablation=ablation, changes=changes)


def _ablations(whole: Variant) -> list[Variant]:
    """The whole DCO, its ablations, and then the steps from its preset to the default one, each on top of the last."""
    variants = [
        whole,
        whole.ablated(PLAIN_LOCATION, {"location": "plain"}),
        whole.ablated(SCATTERING, {"scattering": True}),
        whole.ablated(NO_EMD, {"imfs": 0}),
    ]
    steps = [("anchored", {"slots": "anchored"}), ("both states", {"states": "both"}), ("change", {"output": "change"})]
    words: list[str] = []
    changes: dict[str, Any] = {}
    for word, change in {"global": steps, "paper": steps[1:], "default": []}[whole.settings["preset"]]:
        words, changes = [*words, word], changes | change
        variants.append(whole.ablated(", ".join(words), changes))
    return variants


@dataclass(frozen=True)
class Experiment:
    """One run of the study."""

    variant: Variant
    lead: timedelta
    on_truth: bool  # whether it learns from a finer truth
    seed: int
    on_coarse: bool = False  # whether its inputs are a coarser copy of the data

    @property
    def name(self) -> str:
        """The name of its run and of its result."""
        data = "-coarse" * self.on_coarse + "-truth" * self.on_truth
        return f"{self.variant.key}-{format_duration(self.lead)}{data}-seed{self.seed}"

    @property
    def pacesetter(self) -> "Experiment":
        """The run whose settings and steps it takes: the first seed of the whole model with the same kind of networks.

        So a part of a model is judged by its use, and not by its cost.
        """
        variant = self.variant if "slots" in self.variant.changes else self.variant.parent
        return replace(self, variant=variant, seed=0)


@dataclass(frozen=True)
class Part:
    """One of the paper's tables or figures."""

    key: str
    title: str
    variants: list[Variant]
    leads: list[timedelta]
    scale: Scale = "small"
    on_coarse: bool = False  # with no finer truth, the data is that of a coarser copy

    @property
    def on_truth(self) -> bool:
        """Whether its runs learn from a finer truth."""
        return self.scale == "medium"

    def experiment(self, variant: Variant, lead: timedelta, seed: int = 0) -> Experiment:
        """One of its runs."""
        return Experiment(variant, lead, self.on_truth, seed, self.on_coarse)

    def experiments(self, seeds: int) -> list[Experiment]:
        """The runs that it needs. Table 4 also needs DCO trained without the finer truth, to interpolate."""
        runs = [
            self.experiment(variant, lead, seed)
            for seed in range(seeds)
            for lead in self.leads
            for variant in self.variants
        ]
        if self.key == "table4":
            runs += [replace(run, on_truth=False) for run in runs if run.variant.model == "dco"]
        return runs


def distance_from_focus(lead: timedelta) -> timedelta:
    """The maps and the search take the lead for which this is least."""
    return abs(lead - _FOCUS_LEAD)


def plan_parts(
    keys: list[str],
    models: list[str],
    presets: list[str],
    leads: list[timedelta],
    has_truth: bool = True,
    renamed_presets: Mapping[str, str] | None = None,
) -> list[Part]:
    """The parts that `keys` names, for these models, presets and leads."""

    def whole(model: str, preset: str) -> Variant:
        return Variant(model, preset, trained_as=(renamed_presets or {}).get(preset, ""))

    rivals = [whole(model, preset) for preset in presets for model in models]
    dcos = [whole("dco", preset) for preset in presets]
    ablated = [variant for dco in dcos for variant in _ablations(dco)]
    couplings = [variant for dco in dcos for variant in (dco, dco.ablated(DECOUPLED, {"coupled": False}))]
    focus, on_coarse = [min(leads, key=distance_from_focus)], not has_truth
    parts = [
        Part("table3", "Table 3: forecasts on the input's grid", rivals, leads),
        Part("table4", "Table 4: finer queries, trained on finer truth", rivals, leads, "medium", on_coarse),
        Part("table5", "Table 5: ablations, trained on finer truth", ablated, leads, "medium", on_coarse),
        Part("figure1", "Figure 1: coupled and decoupled weights", couplings, leads),
        Part("figure2", "Figure 2: the finest queries, zero-shot", rivals, focus, "large", on_coarse),
        Part("figure3", "Figure 3: maps", rivals, focus),
    ]
    return [part for part in parts if part.key in keys]
