"""Derive the polynomial coefficients of include/sinter/core/math/, philox.hpp and host/attention/loops.hpp.

Needs NumPy and mpmath. Each fit is printed with its largest weighted error, lowest power first.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.longdouble]
Function = Callable[[Any], Any]
POINTS = 200
mp.mp.dps = 60


@dataclass
class Problem:
    """Find P and Q, with Q(0) = 1, that make the largest |weight * (P / Q - target)| on the interval small."""

    name: str
    dtype: type[np.floating[Any]]
    interval: tuple[float, float]
    degrees: tuple[int, int]
    target: Function
    weight: Function | None = None  # by default, that of the relative error


def sample(function: Function, points: Array) -> Array:
    """Evaluate in high precision."""
    return np.array([np.longdouble(str(function(mp.mpf(float(x))))) for x in points])


def refit(basis: Array, numerator: int, target: Array, weight: Array, start: Array, free: list[int]) -> Array:
    """Improve the free coefficients by Lawson's reweighted least squares.

    `basis` has `numerator` columns for P, then those of Q times -target: basis @ c - target = P - Q * target.
    """
    emphasis = np.ones_like(target)
    best, least, current = start, np.inf, start.copy()
    for step in range(50):
        denominator = 1 - basis[:, numerator:] @ current[numerator:] / target
        error = np.abs(weight * (basis @ current - target) / denominator)
        if error.max() < least:
            best, least = current.copy(), error.max()
        if step > 10:
            emphasis *= error / error.max() + 1e-6
            emphasis /= emphasis.max()
        rows = weight * np.sqrt(emphasis) / np.abs(denominator)
        matrix = basis[:, free] * rows[:, None]
        scale = np.abs(matrix).max(axis=0)
        residual = (target - basis @ current) * rows
        current[free] += least_squares(matrix / scale, residual) / scale
    return best


def least_squares(matrix: Array, right: Array) -> Array:
    """Solve by Gram-Schmidt, since NumPy's own solvers do not work in long double."""
    count = matrix.shape[1]
    columns = np.column_stack([matrix, right])
    upper = np.zeros((count, count + 1), np.longdouble)
    for i in range(count):
        unit = columns[:, i] / np.sqrt(columns[:, i] @ columns[:, i])
        upper[i, i:] = unit @ columns[:, i:]
        columns[:, i:] -= np.outer(unit, upper[i, i:])
    solution = np.zeros(count, np.longdouble)
    for i in reversed(range(count)):
        solution[i] = (upper[i, count] - upper[i, :count] @ solution) / upper[i, i]
    return solution


def solve(problem: Problem) -> tuple[Array, Array, float]:
    """Round the coefficients one at a time, letting those that remain make up for it."""
    low, high = problem.interval
    angles = np.pi * (np.arange(POINTS) + 0.5) / POINTS
    x = ((low + high) / 2 - (high - low) / 2 * np.cos(angles)).astype(np.longdouble)
    target = sample(problem.target, x)
    weight = sample(problem.weight or (lambda point: 1 / problem.target(point)), x)
    above, below = problem.degrees
    powers = [*range(above + 1), *range(1, below + 1)]
    basis = np.column_stack([x**power * (1 if i <= above else -target) for i, power in enumerate(powers)])
    free = sorted(range(len(powers)), key=lambda i: powers[i])
    found = np.zeros(len(powers), np.longdouble)
    while free:
        found = refit(basis, above + 1, target, weight, found, free)
        index = free.pop(0)
        found[index] = problem.dtype(found[index])
    p, q = found[: above + 1], np.concatenate([[1], found[above + 1 :]])
    return p, q, float(np.abs(weight * (np.polyval(p[::-1], x) / np.polyval(q[::-1], x) - target)).max())


def over_root(function: Function) -> Function:
    """For an odd function f, give f(x) / x in terms of z = x^2."""
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def normal_over_area(w: Any) -> Any:
    """Give the normal number that has the area p between itself and its opposite, over p; w is -log(1 - p^2)."""
    area = mp.sqrt(-mp.expm1(-w))
    return mp.sqrt(2) * mp.erfinv(area) / area


def exp_curvature(r: Any) -> Any:
    """Give what e^r has beyond its tangent at zero, over r^2."""
    return (mp.expm1(r) - r) / r**2


def log_series(z: Any) -> Any:
    """Give what 2 atanh(s) has beyond 2s, over s^3, in terms of z = s^2."""
    return (2 * over_root(mp.atanh)(z) - 2) / z


def problems() -> list[Problem]:
    """List every fit. Those of sigmoid, decay_block and cos leave out a leading coefficient of 1."""
    single, double = np.float32, np.float64
    reduced, squared_s = (-0.3467, 0.3467), (0, 0.02944)
    return [
        Problem("exp", single, reduced, (4, 0), exp_curvature, lambda r: r * r / abs(mp.expm1(r))),
        Problem("exp", double, reduced, (10, 0), exp_curvature, lambda r: r * r / abs(mp.expm1(r))),
        Problem("sigmoid", single, reduced, (4, 0), lambda r: mp.expm1(r) / r, lambda r: abs(r) / mp.exp(r)),
        Problem("decay_block", single, (-0.5, 0.5), (4, 0), lambda f: (2**f - 1) / f, lambda f: abs(f) / 2**f),
        Problem("log", single, squared_s, (2, 0), log_series, lambda z: z / 2),
        Problem("log", double, squared_s, (6, 0), log_series, lambda z: z / 2),
        Problem("tanh", single, (0, 81), (4, 4), over_root(mp.tanh)),
        Problem("erf", single, (0, 3.92**2), (5, 5), over_root(mp.erf)),
        Problem("normal_cdf", single, (0, 30), (5, 5), over_root(lambda x: mp.ncdf(x) - 0.5)),
        Problem("sin", single, (0, 1), (3, 0), lambda z: (over_root(mp.sin)(z) - 1) / z, lambda z: z),
        Problem("cos", single, (0, 1), (3, 0), lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z),
        Problem("asin", single, (0, 0.25), (4, 0), lambda z: (over_root(mp.asin)(z) - 1) / z, lambda z: z),
        Problem("atan", single, (0, 1), (7, 0), lambda z: (over_root(mp.atan)(z) - 1) / z, lambda z: z),
        Problem("standard_normal", single, (0, 21.6), (5, 5), normal_over_area),
        Problem("standard_normal", double, (0, 4.35), (12, 12), lambda s: normal_over_area((s + 2) ** 2 - 4)),
    ]


def main() -> None:
    """Print every fit, and the bits of 2 / pi that sin and cos use."""
    for problem in problems():
        p, q, error = solve(problem)
        print(f"{problem.name}, {problem.dtype.__name__}: error {error:.2g}")
        for coefficients in (p, q) if len(q) > 1 else (p,):
            print("   ", ", ".join(str(problem.dtype(c)) for c in coefficients))
    bits = f"{int(2 / mp.pi * 2**199):056x}"
    print("2 / pi, after 25 zeros:", ", ".join("0x" + bits[i : i + 8] for i in range(0, 56, 8)))
    bits = f"{int(2 / mp.pi * 2**196):049x}"
    print("2 / pi, in pieces of 28 bits:", ", ".join("0x" + bits[i : i + 7] for i in range(0, 49, 7)))


if __name__ == "__main__":
    main()
