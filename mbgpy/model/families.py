"""Likelihoods, each written once for fitting, scoring, calibration and the GLMs.

Every method broadcasts over the outcome `y`, its `size`, the linear predictor `eta` and `dispersion`.

=================  ==================  ===================================================
family             size                dispersion (0 is none)
=================  ==================  ===================================================
binomial           trials              unused
beta_binomial      trials              1 / sqrt(a + b) of the beta distribution
poisson            exposure            unused
negative_binomial  exposure            1 / sqrt(theta), the gamma's coefficient of variation
gaussian           a precision weight  the sd at size 1, so a known sd is size = 1 / sd²
=================  ==================  ===================================================

Counts need not be whole numbers, so that effective sample sizes can be used.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
from scipy import special

from mbgpy.errors import InputError
from mbgpy.model.links import LINKS, Array, Link, ProbabilityLink, bounded_exp, softplus

Scale = Array | float


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood with its link."""

    link_name: str

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The links allowed; the first is the default."""
    mean_range: ClassVar[tuple[float, float]]
    dispersion_name: ClassVar[str | None] = None
    is_discrete: ClassVar[bool] = True

    @property
    def link(self) -> Link:
        """The link function."""
        return LINKS[self.link_name]

    def observed_rate(self, y: Array, size: Array) -> Array:
        """The outcome on the scale of the map."""
        return y / size

    def log_density(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        """The log-density of each outcome."""
        return self.log_kernel(y, size, eta, dispersion) + self.log_constant(y, size, dispersion)

    def information(self, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        """The curvature at the expected outcome: a GLM's working weight."""
        expected = self.link.inverse(eta) * (size if self.is_discrete else 1)
        return self.derivatives(expected, size, eta, dispersion)[1]

    @abstractmethod
    def log_kernel(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        """The part of the log-density that depends on `eta`."""

    @abstractmethod
    def log_constant(self, y: Array, size: Array, dispersion: Scale = 1.0) -> Array:
        """The rest of the log-density."""

    @abstractmethod
    def derivatives(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> tuple[Array, Array]:
        """The log-density's slope in `eta`, and its curvature (minus the second derivative)."""

    @abstractmethod
    def cdf(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        """P(outcome <= y). For counts it is 0 at y = -1 and rises smoothly between whole numbers."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        """Random outcomes. Trials are rounded to a whole number, and the count is scaled back."""


class Binomial(Family):
    """Positives out of trials."""

    name = "binomial"
    links = ("logit", "probit", "cloglog")
    mean_range = (0.0, 1.0)

    @property
    def link(self) -> ProbabilityLink:
        return cast(ProbabilityLink, super().link)

    def log_kernel(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        log_p, log_q = self.link.logs(eta)
        return y * log_p + (size - y) * log_q

    def log_constant(self, y: Array, size: Array, dispersion: Scale = 1.0) -> Array:
        return special.gammaln(size + 1) - special.gammaln(y + 1) - special.gammaln(size - y + 1)

    def derivatives(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> tuple[Array, Array]:
        up, down, up_bend, down_bend = self.link.log_slopes(eta)
        return y * up + (size - y) * down, -(y * up_bend + (size - y) * down_bend)

    def cdf(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        q = np.exp(self.link.logs(eta)[1])
        inside = special.betainc(np.maximum(size - y, _TINY), np.maximum(y + 1, _TINY), q)
        return np.where(y >= size, 1.0, np.where(y <= -1, 0.0, inside))

    def sample(self, rng: np.random.Generator, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        trials = np.maximum(np.rint(size), 1).astype(np.int64)
        return rng.binomial(trials, self._draw_probability(rng, size, eta, dispersion)) * (size / trials)

    def _draw_probability(
        self, rng: np.random.Generator, size: Array, eta: Array, dispersion: Scale
    ) -> Array:
        return self.link.inverse(eta)


class BetaBinomial(Binomial):
    """Positives out of trials, whose probability varies between clusters as a beta distribution."""

    name = "beta_binomial"
    dispersion_name = "dispersion"

    def log_kernel(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        kernel = np.zeros(())
        for log_shape, count in zip(self._log_shapes(eta, dispersion), (y, size - y), strict=True):
            # The first factor is taken in logs, since the shape itself can underflow.
            rest = _log_rising(np.exp(log_shape) + 1, np.where(count > 0, count, 1) - 1.0)
            kernel = kernel + np.where(count > 0, log_shape, 0) + rest
        return kernel

    def log_constant(self, y: Array, size: Array, dispersion: Scale = 1.0) -> Array:
        return super().log_constant(y, size) - _log_rising(_concentration(dispersion), size)

    def derivatives(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> tuple[Array, Array]:
        up, down, up_bend, down_bend = self.link.log_slopes(eta)
        a, b = map(np.exp, self._log_shapes(eta, dispersion))
        slope = curvature = np.zeros(())
        for shape, count, first, second in ((a, y, up, up_bend), (b, size - y, down, down_bend)):
            rise, bend = _log_rising_slopes(shape + 1, np.where(count > 0, count, 1) - 1.0)
            pull = (count > 0) + shape * rise
            slope = slope + pull * first
            curvature = curvature - shape * (rise + shape * bend) * first * first - pull * second
        return slope, curvature

    def cdf(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        a, b = self._shapes(eta, dispersion)
        trials = np.maximum(np.rint(size), 1)
        return _beta_binomial_cdf(np.clip((y + 1) * (trials + 1) / (size + 1), 0, trials + 1), trials, a, b)

    def _draw_probability(
        self, rng: np.random.Generator, size: Array, eta: Array, dispersion: Scale
    ) -> Array:
        a, b, _ = np.broadcast_arrays(*self._shapes(eta, dispersion), size)
        return rng.beta(a, b)

    def _shapes(self, eta: Array, dispersion: Scale) -> tuple[Array, Array]:
        a, b = (np.maximum(np.exp(log_shape), _TINY) for log_shape in self._log_shapes(eta, dispersion))
        return a, b

    def _log_shapes(self, eta: Array, dispersion: Scale) -> tuple[Array, Array]:
        log_p, log_q = self.link.logs(np.asarray(eta, float))
        log_total = np.log(_concentration(dispersion))
        return log_p + log_total, log_q + log_total


class Poisson(Family):
    """A count, with its exposure."""

    name = "poisson"
    links = ("log",)
    mean_range = (0.0, np.inf)

    def log_kernel(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        return y * eta - size * bounded_exp(eta)

    def log_constant(self, y: Array, size: Array, dispersion: Scale = 1.0) -> Array:
        return y * np.log(size) - special.gammaln(y + 1)

    def derivatives(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> tuple[Array, Array]:
        expected = size * bounded_exp(eta)
        return y - expected, expected

    def cdf(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        return np.where(y <= -1, 0.0, special.gammaincc(np.maximum(y + 1, _TINY), size * bounded_exp(eta)))

    def sample(self, rng: np.random.Generator, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        return rng.poisson(np.minimum(size * bounded_exp(eta), _LARGEST_COUNT)).astype(float)


class NegativeBinomial(Poisson):
    """A count with its exposure, whose variance is mean + (dispersion × mean)²."""

    name = "negative_binomial"
    dispersion_name = "dispersion"

    def log_kernel(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        theta = _concentration(dispersion)
        return y * eta - (y + theta) * softplus(eta + np.log(size / theta))

    def log_constant(self, y: Array, size: Array, dispersion: Scale = 1.0) -> Array:
        theta = _concentration(dispersion)
        return super().log_constant(y, size) + _log_rising(theta, y) - y * np.log(theta)

    def derivatives(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> tuple[Array, Array]:
        expected = size * bounded_exp(eta)
        inflation = 1 + expected * dispersion**2
        return (y - expected) / inflation, expected / inflation * (1 + y * dispersion**2) / inflation

    def cdf(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        theta = np.minimum(_concentration(dispersion), 1e10)  # past this the share below rounds to 1
        share = theta / (theta + size * bounded_exp(eta))
        return np.where(y <= -1, 0.0, special.betainc(theta, np.maximum(y + 1, _TINY), share))

    def sample(self, rng: np.random.Generator, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        shape = np.broadcast_shapes(np.shape(size), np.shape(eta), np.shape(dispersion))
        theta = _concentration(dispersion)
        return super().sample(rng, size * rng.gamma(theta, 1 / theta, shape), eta)


class Gaussian(Family):
    """A measurement."""

    name = "gaussian"
    links = ("identity", "log")
    mean_range = (-np.inf, np.inf)
    dispersion_name = "residual_sd"
    is_discrete = False

    def observed_rate(self, y: Array, size: Array) -> Array:
        return y

    def log_kernel(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        return -0.5 * size / dispersion**2 * (y - self.link.inverse(eta)) ** 2

    def log_constant(self, y: Array, size: Array, dispersion: Scale = 1.0) -> Array:
        return 0.5 * np.log(size / (2 * np.pi * dispersion**2))

    def derivatives(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> tuple[Array, Array]:
        mean, precision = self.link.inverse(eta), size / dispersion**2
        slope = precision * (y - mean)
        if self.link_name == "log":
            return slope * mean, (precision * mean - slope) * mean
        return slope, np.broadcast_to(precision, np.shape(slope))

    def cdf(self, y: Array, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        return special.ndtr((y - self.link.inverse(eta)) * np.sqrt(size) / dispersion)

    def sample(self, rng: np.random.Generator, size: Array, eta: Array, dispersion: Scale = 1.0) -> Array:
        return rng.normal(self.link.inverse(eta), dispersion / np.sqrt(size))


_TINY = 1e-30
_LONGEST_SUM = 200  # counts in a beta-binomial's distribution function
_STIRLING_FROM = 1e6  # past this, differences of gamma functions lose more digits than the series
_LARGEST_COUNT = 1e15  # NumPy's Poisson sampler refuses means near the largest integer


def _concentration(dispersion: Scale) -> Array:
    """1 / dispersion², finite and in float64, since the terms that it enters nearly cancel."""
    return np.maximum(np.asarray(dispersion, float), 1e-12) ** -2.0


def _beta_binomial_cdf(reach: Array, trials: Array, a: Array, b: Array) -> Array:
    """The chance of the first `reach` counts, at a cost that does not grow with the trials."""
    reach, trials, a, b = np.broadcast_arrays(reach, trials, a, b)
    rest, chance = trials + 1 - reach, np.empty(reach.shape)
    low = reach <= _LONGEST_SUM
    high = ~low & (rest <= _LONGEST_SUM)
    middle = ~low & ~high
    chance[low] = _sum_first_counts(reach[low], trials[low], a[low], b[low])
    chance[high] = 1 - _sum_first_counts(rest[high], trials[high], b[high], a[high])
    # Fewer than k of n uniforms lie below the probability when it lies below the k-th, which is a beta.
    chance[middle] = _beta_below_beta(a[middle], b[middle], reach[middle], rest[middle])
    return np.clip(chance, 0, 1)


def _sum_first_counts(reach: Array, trials: Array, a: Array, b: Array) -> Array:
    # Each probability follows from the last by a ratio, which is far cheaper than gamma functions.
    log_mass, total = _log_rising(b, trials) - _log_rising(a + b, trials), np.zeros(len(reach))
    for count in range(int(np.ceil(reach.max(initial=0)))):
        total += np.exp(log_mass) * np.clip(reach - count, 0, 1)
        left = np.maximum(trials - count, 1)
        step = np.log(left * (count + a) / ((count + 1) * (left - 1 + b)))
        log_mass = np.where(count < trials, log_mass + step, -np.inf)
    return total


def _beta_below_beta(a: Array, b: Array, c: Array, d: Array) -> Array:
    """P(Beta(a, b) < Beta(c, d)) for large c and d, by quadrature over the narrower's logit."""
    swap = 1 / a + 1 / b < 1 / c + 1 / d
    a, b, c, d = np.where(swap, [c, d, a, b], [a, b, c, d])
    nodes, weights = (part[:, None] for part in np.polynomial.hermite_e.hermegauss(14))
    shift = nodes * np.sqrt(1 / c + 1 / d)  # from the mode
    log_density = c * shift - (c + d) * np.log1p(c / (c + d) * np.expm1(shift))
    weights = weights * np.exp(log_density + nodes**2 / 2)
    chance = (weights * special.betainc(a, b, special.expit(np.log(c / d) + shift))).sum(0) / weights.sum(0)
    return np.where(swap, 1 - chance, chance)


def _log_rising(start: Array, steps: Array) -> Array:
    """log(start × (start + 1) × ...), with `steps` factors."""
    end = np.maximum(start + steps, _TINY)
    exact = special.gammaln(end) - special.gammaln(start)
    if not np.any(large := start > _STIRLING_FROM):
        return exact
    series = (end - 0.5) * np.log1p(steps / np.maximum(start, _STIRLING_FROM)) + steps * (np.log(start) - 1)
    return np.where(large, series - steps / (12 * start * end), exact)


def _log_rising_slopes(start: Array, steps: Array) -> tuple[Array, Array]:
    """The first and second derivatives of `_log_rising` in `start`."""
    end = np.maximum(start + steps, _TINY)
    first, second = special.digamma(end) - special.digamma(start), _trigamma(end) - _trigamma(start)
    if not np.any(large := start > _STIRLING_FROM):
        return first, second
    gap = steps / (start * end)
    return (
        np.where(large, np.log1p(steps / np.maximum(start, _STIRLING_FROM)) + gap / 2, first),
        np.where(large, -gap * (1 + (1 / start + 1 / end) / 2), second),
    )


def _trigamma(x: Array) -> Array:
    """The trigamma function to 1e-9 by its asymptotic series; SciPy's is thirty times slower."""
    r = 1 / (x + 5)
    series = r * (1 + r * (1 / 2 + r * (1 / 6 + r * r * (-1 / 30 + r * r * (1 / 42 - r * r / 30)))))
    return series + sum(1 / (x + k) ** 2 for k in range(5))


FAMILIES: dict[str, type[Family]] = {
    "binomial": Binomial,
    "beta_binomial": BetaBinomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gaussian": Gaussian,
}


def get_family(name: str, link: str | None = None) -> Family:
    """Look up a family, with its default link unless one is given.

    Examples
    --------
    >>> get_family("poisson")
    Poisson(link_name='log')
    """
    if name not in FAMILIES:
        raise InputError(f"Unknown family {name!r}. Choose one of: {', '.join(FAMILIES)}.")
    family = FAMILIES[name]
    if link is not None and link not in family.links:
        raise InputError(f"The {name} family cannot use the {link} link. Choose {' or '.join(family.links)}.")
    return family(link or family.links[0])
