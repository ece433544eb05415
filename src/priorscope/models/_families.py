"""Independent priors, each written as a family and its numbers: ``("gamma", 2, 0.5)`` has mean 2 and sd 0.5."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from priorscope.core.density import Arrays, Support
from priorscope.core.hypers import DEFINITE, POSITIVE, REAL, Domain, HyperSpace, as_floats
from priorscope.core.labels import Block, Pattern, unknown
from priorscope.models._covariance_family import CovarianceLaw, CovarianceTransform
from priorscope.numerics.normal_tails import BentExpTransform, ProbitTransform


class Family(NamedTuple):
    """Every function takes the arguments in their order."""

    arguments: Mapping[str, Domain]
    law: Callable[..., Any]  # a distribution, with ``support``, ``log_prob`` and ``sample``
    support: Callable[..., Any]
    typical: Callable[..., Any]
    meaning: str = ""
    rule: tuple[Callable[..., Any], str] | None = None  # what the arguments must satisfy together
    is_matrix: bool = False  # whether the parameter is one covariance matrix, and not independent entries


def _gamma(mean: jax.Array, sd: jax.Array) -> dist.Distribution:
    return dist.Gamma((mean / sd) ** 2, mean / sd**2, validate_args=False)


def _beta(mean: jax.Array, sd: jax.Array) -> dist.Distribution:
    total = mean * (1 - mean) / sd**2 - 1
    return dist.Beta(mean * total, (1 - mean) * total, validate_args=False)


def _inverse_chi(scale: jax.Array, df: jax.Array) -> dist.Distribution:
    precision = dist.Gamma(df / 2, df * scale**2 / 2, validate_args=False)
    return dist.TransformedDistribution(precision, dist.transforms.PowerTransform(-0.5), validate_args=False)


def _inverse_gamma(mean: jax.Array, sd: jax.Array) -> dist.Distribution:
    """The inverse chi law with these moments. Each step shrinks the error in ``df / 2 - 1`` more than tenfold."""

    def refine(_: jax.Array, excess: jax.Array) -> jax.Array:
        near = jnp.minimum(excess, 300.0)  # beyond that, the ratio of gammas loses more digits than its series
        exact = jnp.exp(2 * (gammaln(near + 1) - gammaln(near + 0.5))) - near
        return (mean / sd) ** 2 * jnp.where(excess < 300, exact, 0.25 + 1 / (32 * excess + 8))

    excess = jax.lax.fori_loop(0, 10, refine, (mean / sd) ** 2 / 4)
    return _inverse_chi(jnp.sqrt((mean**2 + sd**2) * excess / (excess + 1)), 2 * (excess + 1))


def _first(*arguments: Any) -> Any:
    return arguments[0]


def _positive(*_: Any) -> Any:
    return constraints.positive


_MOMENTS = {"mean": POSITIVE, "sd": POSITIVE}
FAMILIES = {
    "normal": Family(
        {"loc": REAL, "scale": POSITIVE},
        lambda loc, scale: dist.Normal(loc, scale, validate_args=False),
        lambda *_: constraints.real,
        _first,
        ", with scale the sd",
    ),
    "half_normal": Family(
        {"scale": POSITIVE}, lambda scale: dist.HalfNormal(scale, validate_args=False), _positive, lambda s: s / 2
    ),
    "uniform": Family(
        {"low": REAL, "high": REAL},
        lambda low, high: dist.Uniform(low, high, validate_args=False),
        ProbitTransform,
        lambda low, high: (low + high) / 2,
        rule=(lambda low, high: low < high, "low must be below high"),
    ),
    "gamma": Family(_MOMENTS, _gamma, _positive, _first),
    "beta": Family(
        {"mean": Domain(0.0, 1.0), "sd": POSITIVE},
        _beta,
        lambda *_: ProbitTransform(0.0, 1.0),
        _first,
        rule=(lambda mean, sd: sd**2 < mean * (1 - mean), "sd² must be below mean × (1 − mean)"),
    ),
    "inverse_gamma": Family(_MOMENTS, _inverse_gamma, _positive, _first, ", of type 1: its square is inverse gamma"),
    "inverse_chi": Family(
        {"scale": POSITIVE, "df": POSITIVE},
        _inverse_chi,
        _positive,
        _first,
        ": its square is inverse gamma with concentration df / 2 and rate df scale² / 2",
    ),
    "inverse_wishart": Family(
        {"concentration": POSITIVE, "scale_matrix": DEFINITE},
        CovarianceLaw,
        lambda _, scale_matrix: CovarianceTransform(len(scale_matrix)),
        lambda concentration, scale_matrix: scale_matrix / concentration,
        ", with concentration the degrees of freedom",
        rule=(lambda df, matrix: df > matrix.shape[-1] - 1, "concentration must exceed the matrix's order less 1"),
        is_matrix=True,
    ),
}


class Priors(NamedTuple):
    """The family and shape of each parameter. It holds no hyperparameter, so models may share it and their programs."""

    entries: tuple[tuple[str, str, tuple[int, ...]], ...]
    knees: tuple[tuple[str, tuple[float, ...]], ...] = ()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, _, shape in self.entries}

    @property
    def free_shapes(self) -> dict[str, tuple[int, ...]]:
        """In unconstrained coordinates, where a symmetric matrix is a vector."""
        return {
            name: (math.comb(shape[0] + 1, 2),) if FAMILIES[family].is_matrix else shape
            for name, family, shape in self.entries
        }

    @property
    def families(self) -> dict[str, Family]:
        return {name: FAMILIES[family] for name, family, _ in self.entries}

    def arguments(self, name: str, hypers: Mapping[str, Any]) -> list[Any]:
        return [hypers[f"{name}.{argument}"] for argument in self.families[name].arguments]

    def _distributions(self, hypers: Arrays) -> dict[str, Any]:
        return {name: family.law(*self.arguments(name, hypers)) for name, family in self.families.items()}

    def log_terms(self, parameters: Arrays, hypers: Arrays) -> Arrays:
        return {
            name: jnp.where(law.support(parameters[name]), law.log_prob(parameters[name]), -np.inf)
            for name, law in self._distributions(hypers).items()
        }

    def draw(self, key: jax.Array, hypers: Arrays) -> Arrays:
        laws = self._distributions(hypers)
        return {name: laws[name].sample(own) for name, own in zip(laws, jax.random.split(key, len(laws)), strict=True)}

    def supports(self) -> dict[str, Support]:
        def support(name: str) -> Support:
            return lambda hypers: self.families[name].support(*self.arguments(name, hypers))

        bent = {name: BentExpTransform(np.reshape(knee, self.shapes[name])) for name, knee in self.knees}
        return {name: bent.get(name) or support(name) for name in self.shapes}

    def with_knees(self, hypers: Mapping[str, Any]) -> Priors:
        """Note the magnitude of each parameter that may lie near zero; roughly, so that like priors stay equal."""
        typical = self.typical(hypers)
        near_zero = [
            name
            for name, family, _ in self.entries
            if family == "half_normal" or (family == "gamma" and np.any(typical[name] < 1.5 * hypers[f"{name}.sd"]))
        ]
        powers = {name: np.round(np.log(typical[name]) / np.log(4)).ravel() for name in near_zero}
        return self._replace(knees=tuple((name, tuple(4.0**power)) for name, power in powers.items()))

    def spreads(self, hypers: Arrays) -> Arrays:
        return {
            f"{name}.{bound}": (hypers[f"{name}.high"] - hypers[f"{name}.low"]) / math.sqrt(12)
            for name, family, _ in self.entries
            if family == "uniform"
            for bound in ("low", "high")
        }

    def typical(self, hypers: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {name: np.asarray(self.families[name].typical(*self.arguments(name, hypers))) for name in self.shapes}

    def laws(self) -> list[str]:
        return [
            f"{name} ~ {family.title().replace('_', '')}({', '.join(own.arguments)}){own.meaning}"
            for name, family, _ in self.entries
            for own in [FAMILIES[family]]
        ]


class PriorSpace(HyperSpace):
    """The families' arguments, labelled like their parameters and subject to the families' rules."""

    def __init__(self, priors: Priors, blocks: Mapping[str, Block]) -> None:
        def block(name: str, argument: str, domain: Domain) -> Block:
            is_scalar = priors.families[name].is_matrix and not domain.matrix
            return Block(f"{name}.{argument}", () if is_scalar else blocks[name].axes, domain.pattern)

        super().__init__(
            [
                (block(name, argument, domain), domain)
                for name, family in priors.families.items()
                for argument, domain in family.arguments.items()
            ]
        )
        self._priors = priors
        self._rules = {name: family.rule for name, family in priors.families.items() if family.rule}

    def _keeps_rule(self, name: str, thetas: np.ndarray) -> np.ndarray:
        holds = self._rules[name][0](*self._priors.arguments(name, self.unflatten(thetas)))
        return holds.all(axis=tuple(range(1, holds.ndim)))

    def valid(self, thetas: np.ndarray) -> np.ndarray:
        return np.all([super().valid(thetas), *(self._keeps_rule(name, thetas) for name in self._rules)], axis=0)

    def fault(self, theta: np.ndarray) -> str | None:
        if fault := super().fault(theta):
            return fault
        for name, (_, rule) in self._rules.items():
            if not self._keeps_rule(name, theta[None])[0]:
                values = " and ".join(map(str, self._priors.arguments(name, self.unflatten(theta))))
                return f"for {name}, {rule}, but they are {values}"
        return None


def read_priors(parameters: Any, blocks: Sequence[Block] = ()) -> tuple[Priors, dict[str, Block], dict[str, Any]]:
    """The families, the parameters' blocks and the hyperparameters' values.

    A parameter that is not among ``blocks`` takes the shape of its numbers.
    """
    if not isinstance(parameters, Mapping) or not parameters:
        raise TypeError(f"parameters must map names to priors, as in {{'tau': ('gamma', 2, 0.5)}}; got {parameters!r}.")
    known, entries = {block.name: block for block in blocks}, []
    hypers: dict[str, Any] = {}
    for name, written in parameters.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"A parameter's name must be a plain word, such as 'rho_g'; got {name!r}.")
        if not (isinstance(written, list | tuple) and written and isinstance(written[0], str)):
            raise TypeError(
                f"The prior of {name} must be a family and its numbers, as ('gamma', 2, 0.5); got {written!r}."
            )
        family, *numbers = written
        if family not in FAMILIES:
            raise unknown(f"family for {name}:", family, FAMILIES)
        if len(numbers) != len(arguments := FAMILIES[family].arguments):
            raise ValueError(f"The {family} prior of {name} takes {' and '.join(arguments)}; got {numbers!r}.")
        values = {
            f"{name}.{key}": as_floats(number, f"{name}.{key}") for key, number in zip(arguments, numbers, strict=True)
        }
        shape = max((value.shape for value in values.values()), key=len)
        if 0 in shape:
            raise ValueError(f"The prior of {name} has an empty list of numbers.")
        pattern: Pattern = "symmetric" if FAMILIES[family].is_matrix else "full"
        if pattern == "symmetric" and (len(shape) != 2 or shape[0] != shape[1]):
            raise ValueError(f"The {family} prior of {name} takes a number and a square matrix; got {numbers!r}.")
        if known.setdefault(name, Block.of_shape(name, shape, pattern=pattern)).pattern != pattern:
            wanted = "'inverse_wishart'" if pattern == "full" else "another family"
            raise ValueError(f"{name} is {'no' if pattern != 'full' else 'a'} covariance matrix, so it needs {wanted}.")
        entries.append((name, family, known[name].shape))
        hypers |= values
    return Priors(tuple(entries)), {name: known[name] for name in parameters}, hypers


def overridden(defaults: Mapping[str, Any], changes: Any) -> dict[str, Any]:
    """A built-in model's families, with the user's in place of some."""
    if changes is not None and not isinstance(changes, Mapping):
        raise TypeError(f"parameters must map names to priors, as in {{'sigma': ('gamma', 2, 0.5)}}; got {changes!r}.")
    for name in (changes or {}).keys() - defaults.keys():
        raise unknown("parameter", name, defaults)
    return {**defaults, **(changes or {})}
