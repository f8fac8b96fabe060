"""The wrapper that makes a weather model of any operator.

`features` builds the operator's input maps and `augmentation` flips them. `normalisation` takes its output back to
physical units, and `downscaling` adds what a finer truth knows of each place. `damping` fades what a rollout can no
longer predict. `stations` gives what a station would report of the forecast.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dco_cli.emd.decompose import standardised_imfs
from dco_cli.models.augmentation import NORTH_SOUTH, Augmentation, parity, sign_table
from dco_cli.models.batch import State, StepInputs
from dco_cli.models.damping import Damping
from dco_cli.models.diurnal import cycle_terms, cycle_values
from dco_cli.models.downscaling import Downscaling
from dco_cli.models.features import DiurnalCycle, InputFeatures, Noise
from dco_cli.models.masking import Filling
from dco_cli.models.noise import TRAINING_MEMBERS
from dco_cli.models.normalisation import Normalisation
from dco_cli.models.operators.base import Latent, Sizes
from dco_cli.models.operators.registry import operator_class
from dco_cli.models.queries import Queries, slot_table
from dco_cli.models.query_points import QueryPoints
from dco_cli.models.stations import StationModel, Surroundings
from dco_cli.models.transforms import Skewness
from dco_cli.spec import ModelSpec

_PLACES_AT_ONCE, _PLACES_KEPT = 2048, 100_000  # of listed points, whose surroundings take 1 kB each


class Encoded(NamedTuple):
    """The part of a forward pass that does not depend on the queries."""

    latents: list[tuple[Latent, Tensor | None]]  # each with the flip that the operator saw it in
    base: Tensor | None  # (slot, sample, target): the anomaly that a predicted change is added to
    output_scale: Tensor  # (sample, target, 1)
    valid_time_s: Tensor | None  # None for a correction, to which no mean and no offset is added


class Prediction(NamedTuple):
    """What one forward pass gives, where it is asked for. Each is physical (sample, target, point)."""

    at_points: Tensor | None
    state: Tensor | None  # on the model's grid, to step on from
    encoded: Encoded  # for `Forecaster.decode`, at further points


class Forecaster(nn.Module):
    """Takes two physical states to the targets one lead later, at any points.

    Its buffers hold every statistic and static field, so the spec and the weights file are the whole model.
    """

    lower_bounds: Tensor
    upper_bounds: Tensor
    map_signs: Tensor
    target_signs: Tensor
    north_south_flip: Tensor

    def __init__(self, spec: ModelSpec, mixed_precision: bool = False) -> None:
        """With `mixed_precision` the operator trains in bfloat16. It always forecasts in float32."""
        super().__init__()
        self.spec, self.task, self.mixed_precision = spec, spec.task, mixed_precision
        task = spec.task
        self.normalisation = Normalisation(task)
        self.features = InputFeatures(spec)
        self.downscaling = Downscaling(task.downscaling, len(task.targets)) if task.downscaling else None
        self.stations = StationModel(task, task.stations) if task.stations else None
        self.fill_inputs, self.fill_targets = Filling(task.inputs, task.grid), Filling(task.targets, task.grid)
        self.input_skewness = Skewness(task.inputs)
        self.target_skewness = Skewness(task.targets, is_calibrated=spec.is_ensemble)
        self.damping = Damping(task) if task.rollout and not spec.is_ensemble else None

        sizes = Sizes(
            grid=task.grid,
            groups=len(spec.feature_groups),
            maps=len(self.features.maps),
            outputs=len(task.targets),
            query_features=len(self.downscaling.static) if self.downscaling else 0,
            faint_maps=sum(one.is_faint for one in self.features.maps),
            members=TRAINING_MEMBERS if spec.is_ensemble else 1,
        )
        self.operator = operator_class(spec.operator.name).build(spec.operator.arguments, sizes)
        self.augmentation = Augmentation(task.grid, self.operator.subdivision)

        # For each target, the input channel whose change is predicted, or None where the field itself is.
        self.change_sources = [
            task.inputs.index(target)
            if spec.output == "change" and target.role == "prognostic" and target.transform == "none"
            else None
            for target in task.targets
        ]
        bounds = torch.tensor([target.bounds for target in task.targets])
        constants = {
            "lower_bounds": bounds[:, :1],
            "upper_bounds": bounds[:, 1:],
            "map_signs": sign_table(one.parity for one in self.features.maps),
            "target_signs": sign_table(map(parity, task.targets))[..., None],
            "north_south_flip": torch.tensor([NORTH_SOUTH]),
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return self.lower_bounds.device

    @property
    def noise(self) -> Noise | None:
        """The feature that makes it an ensemble, if it is one."""
        return next((feature for feature in self.features.values() if isinstance(feature, Noise)), None)

    def input_fields(self, state: Tensor) -> Tensor:
        """A `Prediction.state` as a state's (sample, input channel, row, column)."""
        columns = [state[:, self.task.target_names.index(channel.name)] for channel in self.task.inputs]
        return torch.stack(columns, 1).unflatten(2, self.task.grid.shape)

    def target_fields(self, fields: Tensor) -> Tensor:
        """A state's (sample, input channel, row, column) by target. A diagnostic target is NaN."""
        inputs = self.task.inputs
        missing = torch.full_like(fields[:, 0], torch.nan)
        return torch.stack([fields[:, inputs.index(one)] if one in inputs else missing for one in self.task.targets], 1)

    def state(self, fields: Tensor, time_s: Tensor) -> State:
        """A state from physical (..., input channel, row, column). Whatever its masked points hold is ignored.

        Its IMFs are sifted on the CPU, with no gradient. Training reads those of the data from the feature cache.
        """
        if self.fill_inputs.is_needed:
            fields = self.fill_inputs(fields.flatten(-2)).view(fields.shape)
        if not self.spec.imfs:
            return State(fields, fields.new_empty(*fields.shape[:-2], 0, *fields.shape[-2:]), time_s)
        columns = [self.task.inputs.index(self.task.channel(name)) for name in self.spec.imf_channels]
        standardised = self.normalisation.standardise(fields.detach())[..., columns, :, :].cpu().numpy()
        imfs = standardised_imfs(standardised, self.spec.imfs, self.spec.sifts, along=self.spec.imfs_along)
        return State(fields, torch.from_numpy(imfs).to(fields.device), time_s)

    def queries(self, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None = None) -> Queries:
        """These points, with all that the model needs to know of them."""
        queries = Queries.at(self.task.grid, lat_deg, lon_deg, self.device, self.operator.subdivision)
        return self.downscaling.describe(queries, lat_deg, lon_deg, elevation_m) if self.downscaling else queries

    def points(self, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None = None) -> QueryPoints:
        """Any number of points to forecast at."""
        return QueryPoints.at(self.task, self.queries, self.device, lat_deg, lon_deg, elevation_m)

    def listed_points(self, lat_deg: np.ndarray, lon_deg: np.ndarray, elevation_m: np.ndarray | None) -> QueryPoints:
        """As `points`, for places such as stations. Unlike a grid's points, they get what reports have taught."""
        points, stations = self.points(lat_deg, lon_deg, elevation_m), self.stations
        if not stations:
            return points

        @lru_cache(_PLACES_KEPT // _PLACES_AT_ONCE)
        def describe(start: int) -> Surroundings:
            span = slice(start, start + _PLACES_AT_ONCE)
            return stations.surroundings(
                lat_deg[span], lon_deg[span], None if elevation_m is None else elevation_m[span]
            )

        return points._replace(surroundings=lambda: map(describe, range(0, len(lat_deg), _PLACES_AT_ONCE)))

    def state_queries(self, lat_deg: np.ndarray, lon_deg: np.ndarray, _: np.ndarray | None = None) -> Queries:
        """For a state to step on from. That must be like the data, and not like a finer truth."""
        queries = self.queries(lat_deg, lon_deg)
        return queries._replace(offsets=torch.zeros_like(queries.offsets))

    def state_points(self) -> QueryPoints:
        """The model's own grid, as `state_queries`."""
        return QueryPoints.at(self.task, self.state_queries, self.device, *self.task.grid.points(), None)

    def forward(
        self,
        inputs: StepInputs,
        points: QueryPoints | None,
        flip: Tensor | None = None,
        state_points: QueryPoints | None = None,
    ) -> Prediction:
        """The forecast at `points`, and the next state at `state_points`. The states are encoded once for both.

        Given a `flip`, the operator sees the world flipped that way, and its output is flipped back. Outside
        training, each target is held within its bounds.
        """
        encoded = self._encode(inputs, flip)
        state = None if state_points is None else self.bounded(self._decode_all(encoded, state_points))
        if points is None:
            return Prediction(None, state, encoded)
        at_points = state if points is state_points else self.bounded(self._decode_all(encoded, points))
        return Prediction(at_points, state, encoded)

    def decode(self, passes: Sequence[Encoded], points: QueryPoints) -> Tensor:
        """The forecasts of some passes, as (pass, sample, target, point). They share the work on each query."""
        first, latents = passes[0], []
        for index, (_, flip) in enumerate(first.latents):
            if (latent := self.operator.joined([one.latents[index][0] for one in passes])) is None:
                return torch.stack([self.bounded(self._decode_all(one, points)) for one in passes])
            latents.append((latent, flip))

        def joined(tensors: Iterable[Tensor | None], axis: int = 0) -> Tensor:
            return torch.cat([tensor for tensor in tensors if tensor is not None], axis)

        base = None if first.base is None else joined((one.base for one in passes), 1)
        together = Encoded(
            latents, base, joined(one.output_scale for one in passes), joined(one.valid_time_s for one in passes)
        )
        return self.bounded(self._decode_all(together, points)).unflatten(0, (len(passes), -1))

    def bounded(self, values: Tensor) -> Tensor:
        """Outside training, (..., target, point) held within each target's bounds."""
        return values if self.training else values.clamp(self.lower_bounds, self.upper_bounds)

    def cycle_maps(self, time_s: Tensor) -> Tensor:
        """(sample, target, row, column): the usual diurnal cycle, about some constant, or zero if it knows none."""
        task = self.task
        maps = self.lower_bounds.new_zeros(len(time_s), len(task.targets), task.grid.size)
        for feature in self.features.values():
            if isinstance(feature, DiurnalCycle):
                columns = [task.target_names.index(channel.name) for channel in feature.channels]
                maps[:, columns] = cycle_values(cycle_terms(time_s, feature.xyz), feature.coefficients)
        return maps.unflatten(2, task.grid.shape)

    def anomaly(self, maps: Tensor, time_s: Tensor) -> Tensor:
        """Physical (sample, target, row, column), less the damping's climatology and the diurnal cycle."""
        assert self.damping
        return self.damping.anomaly(maps - self.cycle_maps(time_s), time_s)

    def interpolate(self, maps: Tensor, points: QueryPoints, time_s: Tensor | None = None) -> Tensor:
        """Take (sample, target, row, column) to `points` as a forecast is, with nothing from the operator.

        Given their times, the maps are fields, and get a finer truth's offsets. Otherwise they are differences.
        """
        anomalies = maps if time_s is None else maps - self.normalisation.target_mean[..., None]
        return self._decode_all(Encoded([], slot_table(anomalies), maps.new_ones(()), time_s), points)

    def _encode(self, inputs: StepInputs, flip: Tensor | None) -> Encoded:
        groups = self.features(self._compressed(inputs), self.normalisation)
        is_averaged = flip is None and self.spec.averages_flips and not self.spec.is_ensemble
        flips = [None, self.north_south_flip] if is_averaged else [flip]
        latents = []
        for seen in flips:
            flipped = groups
            if seen is not None:
                flipped = tuple(self.augmentation.flip_maps(maps, self.map_signs, seen) for maps in groups)
            with self._operator_precision():
                latents.append((self.operator.encode(flipped), seen))
        output_scale = self.normalisation.output_scale(inputs.lead_s)
        return Encoded(latents, self._base(inputs.current.fields), output_scale, inputs.valid_time_s)

    def _compressed(self, inputs: StepInputs) -> StepInputs:
        if not self.input_skewness.is_needed:
            return inputs
        std = self.normalisation.input_scale[..., 0]
        previous, current = (
            state._replace(fields=self.input_skewness.compress(state.fields.flatten(2), std).view(state.fields.shape))
            for state in (inputs.previous, inputs.current)
        )
        return inputs._replace(previous=previous, current=current)

    def _base(self, current: Tensor) -> Tensor | None:
        """The slot table of each target's current anomaly. It is zero for a target whose field is predicted."""
        if all(source is None for source in self.change_sources):
            return None
        anomalies = [
            torch.zeros_like(current[:, 0]) if source is None else current[:, source] - mean
            for source, mean in zip(self.change_sources, self.normalisation.target_mean, strict=True)
        ]
        return slot_table(torch.stack(anomalies, 1))

    def _decode_all(self, encoded: Encoded, points: QueryPoints) -> Tensor:
        parts = []
        for queries, polar_winds in points.chunks():
            values = self._decode(encoded, queries)
            parts.append(polar_winds.put_into(values, encoded.base) if polar_winds else values)
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    def _decode(self, encoded: Encoded, queries: Queries) -> Tensor:
        scale = encoded.output_scale / max(1, len(encoded.latents))
        values = scale.new_zeros(()) if encoded.base is None else queries.interpolation.interpolate(encoded.base)
        for latent, flip in encoded.latents:
            flipped = queries if flip is None else self.augmentation.flip_queries(queries, flip)
            with self._operator_precision():
                output = self.operator.decode(latent, flipped).float()
            signed_scale = scale if flip is None else scale * self.target_signs[flip]
            values = torch.addcmul(values, output, signed_scale)
        if encoded.valid_time_s is None:
            return values
        if self.downscaling:
            values = values + self.downscaling.offset(encoded.valid_time_s, queries)
        values = values + self.normalisation.target_mean
        if self.target_skewness.is_needed and encoded.latents:
            # Its field is predicted, so its output scale is its standard deviation.
            values = self.target_skewness.expand(values, self.normalisation.output_scales[0])
        return values

    def _operator_precision(self) -> torch.autocast:
        is_mixed = self.mixed_precision and self.training
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_mixed, cache_enabled=False)
