"""From initial states to forecasts at any lead time, and for any members of an ensemble."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, lru_cache
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from dco_cli.devices import points_at_once
from dco_cli.geometry.blocks import blocks
from dco_cli.models.batch import Batch, State
from dco_cli.models.diurnal import interpolation_weights
from dco_cli.models.forecaster import Encoded, Forecaster
from dco_cli.models.noise import LocalNoise, MemberNoise, Members
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.rollout import inference, rollout
from dco_cli.models.schedule import Plan, neighbours, plan_rollout

ONE_MEMBER = Members(seed=0, numbers=range(1))
_MOST_DECODED_FIELDS, _MOST_DECODED_VALUES = 128, 40_000_000  # of the passes that are decoded together

# Gets which of the initial times a state is from, its lead, and its values as (time, member, target, point).
Check = Callable[[slice, timedelta, Tensor], None]


class _Computed(NamedTuple):
    """One pass, before it is taken to any points."""

    state: Tensor
    encoded: Encoded
    correction: Tensor | None  # to add to its forecast: (sample, target, point), on the model's grid


@dataclass(frozen=True)
class Predictor:
    """A model, as it forecasts: with no gradients, and as many samples at once as suit its device."""

    model: Forecaster
    name: str = ""  # its run's, for messages

    @cached_property
    def state_points(self) -> QueryPoints:
        """The model's own grid."""
        return self.model.state_points()

    def plan(self, leads: Sequence[timedelta]) -> Plan:
        """How it reaches the ascending `leads`, or an error that says why it cannot."""
        return plan_rollout(self.model.task, leads, self.name)

    def __call__(
        self,
        previous: State,
        current: State,
        leads: Sequence[timedelta],
        points: QueryPoints,
        members: Members = ONE_MEMBER,
        targets: Sequence[str] | None = None,
        check: Check | None = None,
    ) -> Tensor:
        """Forecast the ascending `leads`: physical (initial time, member, lead, target, point), on the CPU.

        The states are (initial time, 1, ...). `targets` are by default all. `check` gets each state before it is
        stepped from, and may raise.
        """
        model, plan, time_count = self.model, self.plan(leads), len(current.time_s)
        columns = [model.task.target_names.index(name) for name in targets or model.task.target_names]
        forecasts = torch.empty(time_count, len(members.numbers), len(leads), len(columns), points.size)
        samples_at_once = max(1, points_at_once(model.device) // model.task.grid.size)
        queried = points.followed_by(self.state_points) if points.surroundings else points
        with inference(model.device):
            for group, flip in self._groups(members, samples_at_once):
                of_group = Members(members.seed, [members.numbers[index] for index in group])
                for times in blocks(time_count, max(1, samples_at_once // len(group))):
                    batch = _batch(
                        previous.map(itemgetter(times)), current.map(itemgetter(times)), plan.computed
                    ).with_members(len(group))
                    computed = self._computed(batch, plan, queried, of_group, flip, times, check)
                    for index, values in enumerate(self._at_leads(computed, batch, plan, leads, queried)):
                        if points.surroundings:
                            values = self._as_reported(values, points, batch, leads[index], of_group)
                        forecasts[times, group, index] = values[:, :, columns].cpu()
        return forecasts

    def _as_reported(
        self, values: Tensor, points: QueryPoints, batch: Batch, lead: timedelta, members: Members
    ) -> Tensor:
        """(time, member, target, point), with what the stations taught. `values` go on with the model's grid."""
        model, stations, initial_time_s = self.model, self.model.stations, batch.current.time_s
        assert stations and points.surroundings
        values = values.expand(*initial_time_s.shape, -1, -1).flatten(0, 1)
        at_points, maps = (
            values[..., : points.size].clone(),
            values[..., points.size :].unflatten(2, model.task.grid.shape),
        )
        valid_time_s, start = initial_time_s.flatten() + lead.total_seconds(), 0
        scatter = LocalNoise(members, initial_time_s[:, 0], lead, len(stations.columns)) if model.noise else None
        for places in points.surroundings():
            reported = stations(maps, valid_time_s, places, scatter and scatter(places.xyz))
            at_points[:, stations.columns, start : start + len(places.xyz)] = reported
            start += len(places.xyz)
        return model.bounded(at_points).unflatten(0, initial_time_s.shape)

    def _groups(self, members: Members, most: int) -> Iterator[tuple[list[int], Tensor | None]]:
        """The indexes of members that can share a batch, with the flip that they see the world in."""
        flips = [None, self.model.north_south_flip] if self.model.spec.averages_flips else [None]
        for remainder, flip in enumerate(flips):
            alike = [index for index, number in enumerate(members.numbers) if number % len(flips) == remainder]
            yield from ((alike[block], flip) for block in blocks(len(alike), most))

    def _computed(
        self,
        batch: Batch,
        plan: Plan,
        points: QueryPoints,
        members: Members,
        flip: Tensor | None,
        times: slice,
        check: Check | None,
    ) -> Iterator[Tensor]:
        """The forecast at each of the plan's computed leads in turn: (time, member, target, point)."""
        model, by_member = self.model, batch.current.time_s.shape
        if not plan.computed[0]:
            initial = model.target_fields(batch.current.fields[:, 0])
            yield model.bounded(model.interpolate(initial, points, batch.current.time_s[:, 0]))[:, None]

        passes = self._passes(batch, plan, members, flip, times, check)
        fields = by_member.numel() * len(model.task.targets)
        at_once = max(1, min(_MOST_DECODED_FIELDS // fields, _MOST_DECODED_VALUES // (fields * points.size)))
        while group := list(islice(passes, 1 if points is self.state_points else at_once)):
            corrections = [one.correction for one in group if one.correction is not None]
            correction = torch.cat(corrections) if corrections else None
            if points is self.state_points:
                values = group[0].state[None]
            else:
                values = model.decode([one.encoded for one in group], points)
                if correction is not None:
                    correction = model.interpolate(correction.unflatten(2, model.task.grid.shape), points)
            if correction is not None:
                values = model.bounded(values + correction.reshape(values.shape))
            yield from values.unflatten(1, by_member)

    def _passes(
        self, batch: Batch, plan: Plan, members: Members, flip: Tensor | None, times: slice, check: Check | None
    ) -> Iterator[_Computed]:
        """Roll out, and give those passes that reach a computed lead."""
        model, by_member = self.model, batch.current.time_s.shape
        initial_time_s, initial = batch.current.time_s[:, 0], model.target_fields(batch.current.fields[:, 0])
        noise = None
        if model.noise:
            noise = MemberNoise(members, initial_time_s, model.noise.shape, float(model.noise.correlation))
        damping = model.damping if model.damping and model.damping.odds.any() else None
        initial_anomaly = model.anomaly(initial, initial_time_s) if damping else None

        outcomes = rollout(model, batch, None, plan.passes, state_points=self.state_points, flip=flip, noise=noise)
        for forward_pass, (_, state, encoded) in outcomes:
            assert state is not None and forward_pass.end is not None
            lead = forward_pass.end * model.task.step
            filled = model.fill_targets(state)
            if check:
                check(times, lead, filled.unflatten(0, by_member))
            if forward_pass.lead_index is None:
                continue
            corrections = [self._to_valid_neighbours(filled - state)] if model.fill_targets.is_needed else []
            if damping:
                lead_s = lead.total_seconds()
                anomaly = model.anomaly(filled.unflatten(2, model.task.grid.shape), initial_time_s + lead_s)
                corrections.append(damping(anomaly, initial_anomaly, initial_time_s, lead_s).flatten(2))
            yield _Computed(state, encoded, torch.stack(corrections).sum(0) if corrections else None)

    def _to_valid_neighbours(self, filling: Tensor) -> Tensor:
        """What the network gives at masked points was never learned. Near them, this takes it back out of a forecast.

        `filling` is what filling adds to a state. A finer truth's targets were learned up to their own coast.
        """
        task = self.model.task
        if task.downscaling:
            filling[:, : len(task.main_targets)] = 0
        return filling

    def _at_leads(
        self, computed: Iterator[Tensor], batch: Batch, plan: Plan, leads: Sequence[timedelta], points: QueryPoints
    ) -> Iterator[Tensor]:
        """The forecast at each lead in turn. Between two computed ones, its departure from the cycle is linear."""

        @lru_cache(3)
        def cycle(lead: timedelta) -> Tensor:
            model, initial_s, step = self.model, batch.current.time_s[:, 0], self.model.task.step
            weights = interpolation_weights(lead / step, timedelta(days=1) / step)
            maps = [weight * model.cycle_maps(initial_s + at * step.total_seconds()) for at, weight in weights.items()]
            return model.interpolate(torch.stack(maps).sum(0), points, initial_s + lead.total_seconds())[:, None]

        latest: list[Tensor] = []
        taken = 0
        for lead in leads:
            before, after = neighbours(plan.computed, lead)
            while taken <= after:
                latest, taken = [*latest[-1:], next(computed)], taken + 1
            if before == after:
                yield latest[-1]
                continue
            start, end = plan.computed[before], plan.computed[after]
            earlier, later = latest[0] - cycle(start), latest[1] - cycle(end)
            yield self.model.bounded(earlier.lerp(later, (lead - start) / (end - start)) + cycle(lead))


def _batch(previous: State, current: State, leads: Sequence[timedelta]) -> Batch:
    lead_s = current.time_s.new_tensor([lead.total_seconds() for lead in leads])
    return Batch(previous, current, current.time_s + lead_s)
