"""Fitting a deterministic rollout's damping: its climatology on the training period, and its shares on validation."""

from collections import defaultdict
from datetime import timedelta

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from dco_cli.models.damping import SHARES, Damping, part_weights
from dco_cli.models.forecaster import Forecaster
from dco_cli.models.prediction import ONE_MEMBER, Predictor
from dco_cli.seasons import day_of_year, is_unseen, sees_whole_year
from dco_cli.training.held_out import HeldOut
from dco_cli.training.samples import Samples
from dco_cli.training.statistics import fit_seasons

# A short validation period says little of long leads, so the logarithms of the odds and the exponents are drawn to
# these. The pull costs this share of the squared error for a difference of 1.
_USUAL_LOG_ODDS, _USUAL_EXPONENT, _PULL = -1.0, 1.6, 3e-4
_LOG_ODDS_RANGE, _EXPONENT_RANGE = (-12, 5), (1, 3)


def fit_damping(model: Forecaster, damping: Damping, training: Samples, validation: Samples, most_passes: int) -> None:
    """Set the buffers of the `damping` of `model`, whose weights are final."""
    times = training.data.times[training.data.period("train")]
    seen_days = np.unique(day_of_year(times))
    has_whole_year = sees_whole_year(seen_days)
    damping.seasons[:] = fit_seasons(training, model.device, has_whole_year, less=model.cycle_maps)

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


def _mean_products(model: Forecaster, damping: Damping, held_out: HeldOut) -> tuple[Tensor, Tensor]:
    """(lead, target, part, part) of the damping's parts and then the error, and each lead's number of forecasts."""
    grid = model.task.grid
    root_weights = torch.tensor(grid.row_weights(), device=model.device).sqrt()[:, None]
    sums: dict[timedelta, Tensor] = defaultdict(lambda: torch.zeros(()))
    counts = dict.fromkeys(held_out.leads, 0)
    for lead, forecasts, truth, initial in held_out(ONE_MEMBER):
        forecast, observed = (torch.from_numpy(one).to(model.device) for one in (forecasts[:, 0], truth))
        forecast, observed = model.fill_targets(forecast).unflatten(2, grid.shape), observed.unflatten(2, grid.shape)
        anomaly = model.anomaly(forecast, initial.time_s + lead.total_seconds())
        initial_anomaly = model.anomaly(model.target_fields(initial.fields), initial.time_s)
        parts = torch.broadcast_tensors(*damping.parts(anomaly, initial_anomaly), forecast - observed)
        weighted = torch.where(observed.isnan(), 0, torch.stack(parts)) * root_weights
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
