"""Settings in a saved model: all of them, so that a later change of a default changes no saved model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from mbgpy.errors import InputError
from mbgpy.settings import ModelSettings
from mbgpy.storage.tables import to_plain


@dataclass(frozen=True, repr=False)
class RecordedEstimator:
    """Stands where a scikit-learn estimator stood when the model was saved, and refuses to be fitted."""

    name: str
    text: str

    def fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> NoReturn:
        """Raise `InputError`."""
        raise InputError(
            f"This needs a new fit, which a saved model cannot give: its submodel {self.name!r} was "
            f"{self.text}, and a file records an estimator as text only. Make a ModelRunner with it."
        )

    predict = get_params = fit

    def __repr__(self) -> str:
        return self.text


def describe_settings(settings: ModelSettings) -> dict[str, Any]:
    """The settings as JSON values. A submodel that is an estimator becomes its text."""
    submodels = {
        name: dict(given) if isinstance(given, Mapping) else None if given is None else repr(given)
        for name, given in settings.stacking_model_settings.items()
    }
    described = settings.model_dump(exclude={"stacking_model_settings"})
    return json.loads(json.dumps(described | {"stacking_model_settings": submodels}, default=to_plain))


def restore_settings(described: dict[str, Any]) -> ModelSettings:
    """The settings that `describe_settings` gave."""
    submodels = {
        name: RecordedEstimator(name, given) if isinstance(given, str) else given
        for name, given in described["stacking_model_settings"].items()
    }
    return ModelSettings.parse(described | {"stacking_model_settings": submodels}, "the saved model")
