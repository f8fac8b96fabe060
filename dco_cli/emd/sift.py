"""The compiled sift. It gives the IMFs of PyEMD's `EMD(FIXE=sifts)`, conventions at the ends included.

Arrays hold maxima in row 0 and minima in row 1.
"""

import numba
import numpy as np

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
# A remainder with a smaller range or absolute sum is not decomposed further.
_LEAST_RANGE, _LEAST_SUM = 0.001, 0.005


@_compiled
def _find_extrema(signal: np.ndarray, places: np.ndarray) -> tuple[int, int]:
    """Fill `places`, and return the counts of maxima and minima."""
    maxima = minima = ties = 0
    # No branch here: at the first IMF an extremum comes every few points, unpredictably.
    for i in range(1, len(signal) - 1):
        before, after = signal[i] - signal[i - 1], signal[i + 1] - signal[i]
        places[0, maxima] = places[1, minima] = i
        maxima += (before > 0) & (after < 0)
        minima += (before < 0) & (after > 0)
        ties += before == 0
    return _find_flat_extrema(signal, places) if ties else (maxima, minima)


@_compiled
def _find_flat_extrema(signal: np.ndarray, places: np.ndarray) -> tuple[int, int]:
    """The same where neighbours are equal: a flat run is one extremum, at its midpoint."""
    last = len(signal) - 1
    counts = np.zeros(2, np.int64)
    start = 0
    for end in range(last):
        if signal[end + 1] == signal[end]:
            continue
        is_run = end > start
        # PyEMD passes over a run from index 1, and gives a run from index 0 the signal's last slope.
        if start > 1 or (start == 1) != is_run:
            before = signal[start] - signal[start - 1] if start else signal[last] - signal[last - 1]
            after = signal[end + 1] - signal[end]
            if (before > 0 > after) or (before < 0 < after):
                kind = 0 if before > 0 else 1
                places[kind, counts[kind]] = np.rint((start + end) / 2)
                counts[kind] += 1
        start = end + 1
    return counts[0], counts[1]


@_compiled
def _mirror(signal: np.ndarray, maxima: np.ndarray, minima: np.ndarray, edge: int, sources: np.ndarray) -> int:
    """Choose up to two extrema of each kind to reflect beyond one edge, and return the axis.

    `maxima` and `minima` run inward from the edge. `sources` is filled in that order, -1 for none.
    """
    first = 0 if abs(maxima[0] - edge) < abs(minima[0] - edge) else 1
    near, far = (maxima, minima) if first == 0 else (minima, maxima)
    sources[first, 0], sources[first, 1] = near[0], near[1] if len(near) > 1 else -1
    sources[1 - first, 0], sources[1 - first, 1] = far[0], far[1] if len(far) > 1 else -1
    if (signal[edge] - signal[far[0]]) * (1 - 2 * first) <= 0:
        # The edge overshoots the other kind of extremum, so it counts as one itself.
        sources[1 - first, 0], sources[1 - first, 1] = edge, far[0]
        return edge
    reach = min(abs(near[min(2, len(near) - 1)] - near[0]), abs(far[min(1, len(far) - 1)] - near[0]))
    if reach < abs(near[0] - edge):
        return edge  # reflections about the first extremum would stop short of the edge
    sources[first, 0] = near[1] if len(near) > 1 else -1
    sources[first, 1] = near[2] if len(near) > 2 else -1
    return near[0]


@_compiled
def _fit_spline(x: np.ndarray, y: np.ndarray, count: int, cubics: np.ndarray, work: np.ndarray) -> None:
    """Fill `cubics` with each interval's start and coefficients: not-a-knot, or natural under 4 knots."""
    width, slope, upper, curve = work[0], work[1], work[2], work[3]
    last = count - 1
    for i in range(last):
        width[i] = x[i + 1] - x[i]
        slope[i] = (y[i + 1] - y[i]) / width[i]
    # Thomas's algorithm for a sixth of the second derivative at the inner knots.
    upper[0] = curve[0] = curve[last] = 0.0
    for i in range(1, last):
        below, middle, above = width[i - 1], 2 * (width[i - 1] + width[i]), width[i]
        if count > 3 and i == 1:
            middle, above = middle + below * (below + above) / above, above - below * below / above
        if count > 3 and i == last - 1:
            middle, below = middle + above * (below + above) / below, below - above * above / below
        pivot = 1 / (middle - below * upper[i - 1])
        upper[i] = above * pivot
        curve[i] = (slope[i] - slope[i - 1] - below * curve[i - 1]) * pivot
    for i in range(last - 2, 0, -1):
        curve[i] -= upper[i] * curve[i + 1]
    if count > 3:
        curve[0] = curve[1] + (curve[1] - curve[2]) * width[0] / width[1]
        curve[last] = curve[last - 1] + (curve[last - 1] - curve[last - 2]) * width[last - 1] / width[last - 2]
    for i in range(last):
        cubics[i, 0], cubics[i, 1] = x[i], y[i]
        cubics[i, 2] = slope[i] - width[i] * (2 * curve[i] + curve[i + 1])
        cubics[i, 3] = 3 * curve[i]
        cubics[i, 4] = (curve[i + 1] - curve[i]) / width[i]


@_compiled
def _add_knot(x: np.ndarray, y: np.ndarray, count: int, place: int, value: float) -> int:
    if count and x[count - 1] >= place:
        return count
    x[count], y[count] = place, value
    return count + 1


@_compiled
def decompose_rows(signals: np.ndarray, sifts: int, imfs: np.ndarray) -> None:
    """Fill the zeroed `imfs` (signals, IMFs, points) from `signals` (signals, points)."""
    size = signals.shape[1]
    most = size // 2 + 8
    places = np.empty((2, most), np.int64)
    sources = np.empty((2, 2, 2), np.int64)  # by edge, kind and rank
    x, y = np.empty(most), np.empty(most)
    cubics, work = np.empty((2, most, 5)), np.empty((4, most))
    starts = np.zeros((2, size), np.uint32)  # where each envelope moves on to its next interval
    mode, taken = np.empty(size), np.empty(size)

    for row in range(len(signals)):
        taken[:] = 0
        for index in range(imfs.shape[1]):
            for i in range(size):
                mode[i] = signals[row, i] - taken[i]
            if index and (mode.max() - mode.min() < _LEAST_RANGE or np.abs(mode).sum() < _LEAST_SUM):
                break
            sifted = 0
            while sifted < sifts:
                counts = _find_extrema(mode, places)
                if counts[0] + counts[1] < 3 or min(counts) == 0:
                    break
                maxima, minima = places[0, : counts[0]], places[1, : counts[1]]
                left = _mirror(mode, maxima[::1], minima[::1], 0, sources[0])
                right = _mirror(mode, maxima[::-1], minima[::-1], size - 1, sources[1])
                for kind in range(2):
                    knots = 0
                    for source in sources[0, kind, ::-1]:
                        if source >= 0:
                            knots = _add_knot(x, y, knots, 2 * left - source, mode[source])
                    for place in places[kind, : counts[kind]]:
                        knots = _add_knot(x, y, knots, place, mode[place])
                    for source in sources[1, kind]:
                        if source >= 0:
                            knots = _add_knot(x, y, knots, 2 * right - source, mode[source])
                    _fit_spline(x, y, knots, cubics[kind], work)
                    for knot in range(1, knots - 1):
                        if x[knot] < size:
                            starts[kind, max(int(x[knot]), 0)] += 1
                _subtract_mean_envelope(mode, cubics, starts)
                sifted += 1
            if sifted < sifts:
                break  # what is left is a trend, not a mode
            for i in range(size):
                imfs[row, index, i] = mode[i]
                taken[i] += mode[i]


@_compiled
def _subtract_mean_envelope(mode: np.ndarray, cubics: np.ndarray, starts: np.ndarray) -> None:
    """Evaluate both envelopes with no branch, clearing `starts` on the way."""
    top = bottom = np.uint64(0)
    for i in range(len(mode)):
        top += starts[0, i]
        bottom += starts[1, i]
        starts[0, i] = starts[1, i] = 0
        s, t = i - cubics[0, top, 0], i - cubics[1, bottom, 0]
        upper = cubics[0, top, 1] + s * (cubics[0, top, 2] + s * (cubics[0, top, 3] + s * cubics[0, top, 4]))
        lower = cubics[1, bottom, 1] + t * (
            cubics[1, bottom, 2] + t * (cubics[1, bottom, 3] + t * cubics[1, bottom, 4])
        )
        mode[i] -= 0.5 * (upper + lower)
