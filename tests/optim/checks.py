"""Checks of the solver's kernels against NumPy, for either device."""

import numpy as np

from zfree_fast.optim import vectors
from zfree_fast.runtime.threads import Threads

from ..cases import assert_close


def check_vector_kernels(device, rng, dtype, size, n_free):
    rows = (rng.normal(size=(6, size + n_free)) * (rng.random((6, size + n_free)) < 0.7)).astype(
        dtype
    )
    (start, end, before, after, slope, scales), l1 = (
        map(device.put, rows.copy()),
        abs(rows[5, : size // 2]),
    )
    exact, kernels = np.float64(rows), vectors.Vectors(len(start), Threads(1, device))
    bounds, scaled = (np.r_[x, np.zeros(len(start) - len(x))] for x in (l1, exact[5, :size]))
    l1, out, (step, change) = (
        device.put(l1),
        np.empty_like(start),
        device.xp.empty((2, len(start)), "f4"),
    )

    kernels.combine_three(0.5, mixed := start.copy(), 2.0, end, -3.0, after)
    assert_close(device.get(mixed), [0.5, 2, 0, -3, 0, 0] @ exact, dtype)
    kernels.combine(0.5, end, -1.0, start, step)
    assert_close(device.get(step), (moved := exact[1] - exact[0]) / 2, np.float32)

    free = np.arange(len(start)) >= len(l1)
    kernels.remember(l1, 2.0, start, end, before, after, step, change)
    assert_close(device.get(step), 2 * moved, np.float32)
    assert_close(device.get(change), 2 * (exact[3] - exact[2]) * (free | (moved != 0)), np.float32)
    kernels.advance(l1, start, slope, 0.5, end, out)
    ahead, side = exact[0] + exact[1] / 2, np.where(exact[0] != 0, exact[0], -exact[4])
    assert_close(device.get(out), ahead * (free | (ahead * side > 0)), dtype)

    found = kernels.measure(3.0, scales[:size], l1, end, after, out, start, before, slope)
    gradient = exact[3] + 3 * scaled**2 * exact[1]
    least = gradient + np.where(
        exact[1], bounds * np.sign(exact[1]), -gradient.clip(-bounds, bounds)
    )
    assert_close(device.get(after), gradient, dtype)
    assert_close(device.get(out), least, dtype)
    turn, penalty = (
        gradient - exact[2],
        1.5 * ((scaled * exact[1]) ** 2).sum() + bounds @ abs(exact[1]),
    )
    wanted = abs(least).max(), penalty, *[exact[4], turn, moved] @ moved, *[gradient, turn] @ turn
    assert_close(found, wanted, dtype, scale=10)
    after[-1] = np.nan
    assert np.isnan(
        kernels.measure(3.0, scales[:size], l1, end, after, out, start, before, slope)[0]
    )


def check_two_loops(device, rng, size, memory):
    """Each pair updates the inverse Hessian by BFGS's formula, and the oldest drops out."""
    history, agreements, pairs = device.zeros(2 * memory + 1, size, np.float32), [0] * memory, []
    apply = vectors.Vectors(size, Threads(1, device)).two_loops(history)
    for count in range(memory + 2):
        step, vector = rng.normal(size=(2, size)).astype(np.float32)
        change, row = np.float32(step * rng.uniform(0.5, 4, size)), count % memory
        for place, values in (row, step), (memory + row, change), (-1, vector):
            history[place, :size] = device.put(values)
        agreements[row], pairs = float(step @ change), [*pairs, (row, step, change)][-memory:]
        apply([each[0] for each in pairs], agreements)
        inverse = np.eye(size) * (step @ change) / (change @ change)
        for _, s, y in pairs:
            shear = np.eye(size) - np.outer(s, y) / (s @ y)
            inverse = shear @ inverse @ shear.T + np.outer(s, s) / (s @ y)
        assert_close(device.get(history[-1, :size]), inverse @ vector, np.float32)
