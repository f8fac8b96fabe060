"""The compiled sift. It gives the IMFs of PyEMD's `EMD(FIXE=sifts)`, conventions at the ends included.

Maxima and minima take turns, so one list of knots holds both envelopes: each has every second knot. A loop
over that list advances two independent recurrences, which hides their latency, and between neighbouring knots
the mean of the envelopes is a single cubic.

Indices are unsigned, or count up from 0, which spares numba's test for negative ones and lets loops vectorise.
"""

import numpy as np

from dco_cli.compiling import compiled

# A remainder with a smaller range or absolute sum is not decomposed further.
_LEAST_RANGE, _LEAST_SUM = 0.001, 0.005
_MIRRORED = 4  # knots beyond the extrema at each end, two for each envelope


@compiled("contract")
def _mark_extrema(signal: np.ndarray, marks: np.ndarray) -> None:
    """Set `marks` to 1 at each extremum, and to 0 elsewhere."""
    has_ties = False
    marks[0] = marks[len(signal) - 1] = 0
    for i in range(len(signal) - 2):
        before, here, after = signal[i], signal[i + 1], signal[i + 2]
        marks[i + 1] = (before < here) != (here < after)
        has_ties |= (before == here) | (here == after)
    if has_ties:
        _mark_flat_extrema(signal, marks)


@compiled("contract")
def _mark_flat_extrema(signal: np.ndarray, marks: np.ndarray) -> None:
    """Mend `marks` where neighbours are equal: a flat run is one extremum, at its midpoint."""
    last, end = len(signal) - 1, 0
    while end < last:
        start = end
        while end < last and signal[end + 1] == signal[start]:
            end += 1
        if end > start:
            marks[start : end + 1] = 0
            # PyEMD passes over a run from index 1, and gives a run from index 0 the signal's last slope.
            if start != 1 and end < last:
                before = signal[start] - signal[start - 1] if start else signal[last] - signal[last - 1]
                after = signal[end + 1] - signal[end]
                marks[int(np.rint((start + end) / 2))] = (before > 0 > after) or (before < 0 < after)
        end += 1


@compiled("contract")
def _list_marks(marks: np.ndarray, places: np.ndarray) -> int:
    """Fill `places` with the indices of the marks, and return their number."""
    # No branch here: in the first IMF an extremum comes every few points, unpredictably.
    count = np.uint64(0)
    for i in range(len(marks)):
        places[count] = i
        count += marks[i]
    return int(np.int64(count))


@compiled("contract")
def _mirror(signal: np.ndarray, extrema: np.ndarray, edge: int, x: np.ndarray, y: np.ndarray) -> tuple[int, int]:
    """Fill in the knots beyond one end. `extrema` run inward from the edge, and `x` and `y` outward.

    Returns where each envelope ends in `x`: with under five extrema, it may have one reflection only.
    """
    count, first, second = len(extrema), extrema[0], extrema[1]
    reach = abs(extrema[3 if count > 4 else count - 2] - first)
    if (signal[edge] - signal[second]) * np.sign(signal[first] - signal[second]) <= 0:
        # The edge overshoots the second extremum, so it counts as one itself.
        axis, ranks = edge, (-1, 0, 1, 2)
    elif reach < abs(first - edge):
        axis, ranks = edge, (1, 0, 3, 2)  # reflections about the first extremum would stop short of the edge
    else:
        axis, ranks = first, (1, 2, 3, 4)
    for knot, rank in enumerate(ranks):
        source = edge if rank < 0 else extrema[min(rank, count - 1)]
        x[knot], y[knot] = 2 * axis - source, signal[source]
    return 2 if ranks[2] < count else 0, 3 if ranks[3] < count else 1


@compiled("contract")
def _fit_splines(x: np.ndarray, y: np.ndarray, ends: tuple[tuple[int, int], ...], work: np.ndarray) -> None:
    """Fill `work` with the width and slope of the interval after each knot, and a sixth of the curvature at it.

    `ends` holds each envelope's first and last knot. The splines are not-a-knot.
    """
    width, slope, curve, below, middle, above = work[0], work[1], work[2], work[3], work[4], work[5]
    count = len(x)
    for i in range(count - 2):
        width[i] = x[i + 2] - x[i]
        slope[i] = (y[i + 2] - y[i]) / width[i]
    for i in range(count - 4):
        below[i + 2], above[i + 2] = width[i], width[i + 2]
    for i in range(count - 4):
        middle[i + 2], curve[i + 2] = 2 * (width[i] + width[i + 2]), slope[i + 2] - slope[i]
    for first, last in ends:
        for i in (first % 2, first, last, count - 1 - (count - 1 - last) % 2):
            below[i], middle[i], above[i], curve[i] = 0, 1, 0, 0
        if last - first > 4:  # with three knots the spline is natural
            outer, inner = width[first], width[first + 2]
            middle[first + 2] += outer * (outer + inner) / inner
            above[first + 2] -= outer * outer / inner
            outer, inner = width[last - 2], width[last - 4]
            middle[last - 2] += outer * (outer + inner) / inner
            below[last - 2] -= outer * outer / inner
    _solve(below[:count], middle, above, curve)
    for first, last in ends:
        if last - first > 4:
            curve[first] = curve[first + 2] + (curve[first + 2] - curve[first + 4]) * width[first] / width[first + 2]
            curve[last] = curve[last - 2] + (curve[last - 2] - curve[last - 4]) * width[last - 2] / width[last - 4]


@compiled("contract")
def _solve(below: np.ndarray, middle: np.ndarray, above: np.ndarray, values: np.ndarray) -> None:
    """Thomas's algorithm, in place, for two tridiagonal systems whose rows take turns."""
    ratio = other_ratio = value = other_value = 0.0
    for i in range(len(below)):
        pivot = middle[i] - below[i] * ratio
        above[i] /= pivot
        values[i] = (values[i] - below[i] * value) / pivot
        ratio, other_ratio, value, other_value = other_ratio, above[i], other_value, values[i]
    for back in range(len(below)):
        row = np.uint64(len(below) - 1 - back)
        values[row] -= above[row] * value
        value, other_value = other_value, values[row]


@compiled("contract")
def _mean_cubics(x: np.ndarray, y: np.ndarray, work: np.ndarray, cubics: np.ndarray) -> None:
    """Fill `cubics` with the mean envelope after each knot, in powers of the distance from that knot."""
    width, slope, curve, linear, cubic = work[0], work[1], work[2], work[3], work[4]
    for i in range(len(x) - 2):
        linear[i] = slope[i] - width[i] * (2 * curve[i] + curve[i + 2])
        cubic[i] = (curve[i + 2] - curve[i]) / width[i]
    for i in range(len(x) - 3):
        s = x[i + 1] - x[i]  # the other envelope's interval starts this far back
        cubics[i + 1, 0] = (y[i + 1] + y[i] + s * (linear[i] + s * (3 * curve[i] + s * cubic[i]))) / 2
        cubics[i + 1, 1] = (linear[i + 1] + linear[i] + s * (6 * curve[i] + 3 * s * cubic[i])) / 2
        cubics[i + 1, 2] = 1.5 * (curve[i + 1] + curve[i] + s * cubic[i])
        cubics[i + 1, 3] = (cubic[i + 1] + cubic[i]) / 2


@compiled("contract")
def _subtract_mean(mode: np.ndarray, marks: np.ndarray, x: np.ndarray, cubics: np.ndarray) -> None:
    """Subtract the mean envelope from `mode`. It needs no branch: each mark moves on to the next cubic."""
    start, end = _MIRRORED, len(x) - _MIRRORED
    while x[start] > 0:
        marks[int(x[start])] = 1
        start -= 1
    while x[end] < len(mode) - 1:
        marks[int(x[end])] = 1
        end += 1
    marks[0] = 0
    knot = np.uint64(start)
    for i in range(len(mode)):
        knot += marks[i]
        s = i - x[knot]
        mode[i] -= cubics[knot, 0] + s * (cubics[knot, 1] + s * (cubics[knot, 2] + s * cubics[knot, 3]))


@compiled("contract")
def _is_spent(remainder: np.ndarray) -> bool:
    """Whether what is left of a signal is too small to hold another IMF."""
    low, high, total = np.inf, -np.inf, 0.0
    for value in remainder:
        low, high, total = min(low, value), max(high, value), total + abs(value)
        if high - low >= _LEAST_RANGE and total >= _LEAST_SUM:
            return False
    return True


@compiled("contract")
def decompose_rows(signals: np.ndarray, sifts: int, imfs: np.ndarray) -> None:
    """Write the IMFs of each row of `signals` (signals, points) into `imfs` (signals, IMFs, points).

    `imfs` must start as zeros, which stay where a signal has fewer modes.
    """
    size = signals.shape[1]
    most = size + 2 * _MIRRORED
    marks, places = np.empty(size, np.uint8), np.empty(size, np.int32)
    knots, work, cubics = np.empty((2, most)), np.empty((6, most)), np.empty((most, 4))
    mode, taken = np.empty(size), np.empty(size)

    for row in range(len(signals)):
        taken[:] = 0
        for index in range(imfs.shape[1]):
            for i in range(size):
                mode[i] = signals[row, i] - taken[i]
            if index and _is_spent(mode):
                break
            sifted = 0
            while sifted < sifts:
                _mark_extrema(mode, marks)
                count = _list_marks(marks, places)
                if count < 3:
                    break
                after = _MIRRORED + count
                x, y = knots[0, : after + _MIRRORED], knots[1, : after + _MIRRORED]
                for i in range(count):
                    x[_MIRRORED + i], y[_MIRRORED + i] = places[i], mode[np.uint32(places[i])]
                left = _mirror(mode, places[:count:1], 0, x[_MIRRORED - 1 :: -1], y[_MIRRORED - 1 :: -1])
                right = _mirror(mode, places[count - 1 :: -1], size - 1, x[after::1], y[after::1])
                turn = count % 2
                ends = (3 - left[1], after + right[turn]), (3 - left[0], after + right[1 - turn])
                _fit_splines(x, y, ends, work)
                _mean_cubics(x, y, work, cubics)
                _subtract_mean(mode, marks, x, cubics)
                sifted += 1
            if sifted < sifts:
                break  # what is left is a trend, not a mode
            for i in range(size):
                imfs[row, index, i] = mode[i]
                taken[i] += mode[i]
