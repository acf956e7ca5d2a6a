"""Whether a submodel uses its admin indicators."""

from dataclasses import dataclass, replace

import numpy as np

from mbgpy.stacking.training import Candidate, Features, Fitter, Model, Training


def fit_with_units_if_needed(fit: Fitter, training: Training, rng: np.random.Generator) -> Candidate:
    """Keep the indicators only if they add to the field, whose uncertainty, unlike theirs, is mapped."""
    candidate = fit(training, rng)
    if not training.features.n_units or training.neighbours is None:
        return candidate
    plain = fit(replace(training, features=training.features.without_units()), rng)
    best = min(plain, candidate, key=lambda each: each.loss)
    return replace(
        best,
        model=candidate.model if best is candidate else _WithoutUnits(plain.model),
        settings=best.settings | {"admin_indicators": best is candidate},
    )


@dataclass(frozen=True)
class _WithoutUnits:
    model: Model

    def predict(self, features: Features) -> np.ndarray:
        return self.model.predict(features.without_units())
