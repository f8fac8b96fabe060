"""Fitting a deterministic rollout's damping: its climatology on the training period, and its shares on validation."""

from collections import defaultdict
from datetime import timedelta

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from dco_cli.data.windows import spread
from dco_cli.geometry.blocks import block_length, blocks
from dco_cli.models.damping import SEASON_TERMS, SHARES, Damping, part_weights, season_terms
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.prediction import ONE_MEMBER, Predictor
from dco_cli.seasons import day_of_year, is_unseen, sees_whole_year
from dco_cli.training.held_out import HeldOut
from dco_cli.training.samples import Samples

_MOST_TIMES = 4096
_WORKING_COPIES = 4
# A short validation period says little of long leads, so the logarithms of the odds and the exponents are drawn to
# these. The pull costs this share of the squared error for a difference of 1.
_USUAL_LOG_ODDS, _USUAL_EXPONENT, _PULL = -1.0, 1.6, 3e-4
_LOG_ODDS_RANGE, _EXPONENT_RANGE = (-12, 5), (1, 3)


def fit_damping(model: Forecaster, damping: Damping, training: Samples, validation: Samples, most_passes: int) -> None:
    """Set the buffers of the `damping` of `model`, whose weights are final."""
    times = training.data.times[training.data.period("train")]
    seen_days = np.unique(day_of_year(times))
    has_whole_year = sees_whole_year(seen_days)
    _fit_seasons(model, damping, training, spread(np.arange(len(times)), _MOST_TIMES), has_whole_year)

    held_out = HeldOut(Predictor(model), validation, model.task.sampled_leads, most_passes, on_truth=False)
    products, counts = _mean_products(model, damping, held_out)
    if not products.isfinite().all():  # a rollout that runs away is refused in any case
        return
    progress = torch.tensor([lead / model.task.learned_leads[-1] for lead in held_out.leads], dtype=torch.float64)
    # Round the globe, the zonal mean is mostly the season, which the climatology of a part of the year does not know.
    shares = SHARES if has_whole_year or not model.task.grid.wraps else SHARES - 1
    odds, exponents = _best_law(products, counts, progress, shares)
    damping.odds[:], damping.exponents[:] = odds, exponents
    damping.is_known_day[:] = torch.from_numpy(~is_unseen(seen_days, np.arange(len(damping.is_known_day))))


def _fit_seasons(
    model: Forecaster, damping: Damping, samples: Samples, positions: np.ndarray, has_whole_year: bool
) -> None:
    """Least squares of the annual harmonics or, on a part of the year, of the mean alone."""
    terms = SEASON_TERMS if has_whole_year else 1
    time_s = torch.from_numpy(samples.time_s[positions]).to(model.device)
    solution = torch.linalg.pinv(season_terms(time_s)[:, :terms].double()).float()
    damping.seasons.zero_()
    length = block_length(_WORKING_COPIES * len(model.task.targets), model.task.grid)
    for block in blocks(len(positions), length):
        fields = torch.from_numpy(samples.coarse_targets(positions[block])).to(model.device)
        damping.seasons[:terms] += torch.tensordot(solution[:, block], fields - model.cycle_maps(time_s[block]), 1)


def _mean_products(model: Forecaster, damping: Damping, held_out: HeldOut) -> tuple[Tensor, Tensor]:
    """(lead, target, part, part) of the damping's parts and then the error, and each lead's number of forecasts."""
    grid = model.task.grid
    root_weights = torch.tensor(grid.row_weights(), device=model.device).sqrt()[:, None]
    sums: dict[timedelta, Tensor] = defaultdict(lambda: torch.zeros(()))
    counts = dict.fromkeys(held_out.leads, 0)
    for lead, forecasts, truth, initial in held_out(ONE_MEMBER):
        forecast, observed = (torch.from_numpy(one).to(model.device) for one in (forecasts[:, 0], truth))
        forecast, observed = forecast.unflatten(2, grid.shape), observed.unflatten(2, grid.shape)
        anomaly = model.anomaly(forecast, initial.time_s + lead.total_seconds())
        initial_anomaly = model.anomaly(model.target_fields(initial.fields), initial.time_s)
        parts = torch.broadcast_tensors(*damping.parts(anomaly, initial_anomaly), forecast - observed)
        weighted = torch.stack(parts) * root_weights
        sums[lead] = sums[lead] + torch.einsum("istrc,jstrc->tij", weighted, weighted).cpu()
        counts[lead] += len(truth)
    return torch.stack([sums[lead] / count for lead, count in counts.items()]), torch.tensor(list(counts.values()))


def _best_law(products: Tensor, counts: Tensor, progress: Tensor, shares: int) -> tuple[Tensor, Tensor]:
    """The (target, share) odds and exponents with the least error. Only the first so many shares may be above zero."""
    undamped = products[..., -1, -1].clamp(min=torch.finfo(products.dtype).tiny)
    lead_weights = counts.double().sqrt() / counts.double().sqrt().sum()  # forecasts that overlap say less
    is_free = torch.arange(SHARES) < shares
    usual = torch.tensor([_USUAL_LOG_ODDS, _USUAL_EXPONENT]).double().expand(products.shape[1], SHARES, 2)

    def errors(law: Tensor) -> Tensor:
        """(target,): the squared error, as a share of the undamped one."""
        weights = part_weights(law[..., 0].exp() * is_free, law[..., 1], progress[:, None, None])
        weights = torch.cat([weights, torch.ones_like(weights[..., :1])], -1)
        return lead_weights @ (torch.einsum("lti,ltij,ltj->lt", weights, products, weights) / undamped)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        law = torch.tensor(values, requires_grad=True)
        with torch.enable_grad():
            shaped = law.view(usual.shape)
            loss = errors(shaped).log().sum() + _PULL * (shaped - usual).square().sum()
        return loss.item(), torch.autograd.grad(loss, law)[0].numpy()

    bounds = [_LOG_ODDS_RANGE, _EXPONENT_RANGE] * (usual.numel() // 2)
    best = torch.tensor(minimize(loss_and_gradient, usual.flatten().numpy(), jac=True, bounds=bounds).x).view(
        usual.shape
    )
    helps = (errors(best) < 1) & (products[..., -1, -1] > 0).all(0)
    return torch.where(is_free & helps[:, None], best[..., 0].exp(), 0), best[..., 1]
