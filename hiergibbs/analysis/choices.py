"""Named alternatives to a model's hyperpriors."""

from collections.abc import Mapping
from typing import Any

from hiergibbs.hyperpriors import PC, Gamma, HalfCauchy, HalfNormal, LogUniform
from hiergibbs.model import Model


def models_under(model: Model, choices: Mapping[str, Any]) -> dict[str, Model]:
    """Return the model under each choice, a dict such as {"prior_precision": PC(1.0)}."""
    if not isinstance(choices, Mapping) or not choices:
        raise ValueError(f"choices must be a dict with at least one entry; got {choices!r}")
    models = {}
    for name, choice in choices.items():
        if not isinstance(choice, Mapping):
            raise ValueError(
                f"choice {name!r} must be a dict such as {{'prior_precision': {choice!r}}}, with "
                "the precisions that it changes"
            )
        try:
            models[name] = model.with_precisions(**choice)
        except ValueError as error:
            raise type(error)(f"choice {name!r}: {error}") from None
    return models


def usual_choices(model: Model) -> dict[str, dict[str, Any]]:
    """Return the model's own hyperpriors, others on the data's scale, and two customary Gammas."""
    families = {
        "HalfCauchy(s)": HalfCauchy,
        "HalfCauchy(s/10)": lambda s: HalfCauchy(s / 10),
        "HalfCauchy(10s)": lambda s: HalfCauchy(10 * s),
        "HalfNormal(3s)": lambda s: HalfNormal(3 * s),
        "PC(5s, 0.05)": lambda s: PC(5 * s, 0.05),
        "LogUniform(sd 1e-6s to 1e3s)": lambda s: LogUniform(1e-6 / s**2, 1e12 / s**2),
        "Gamma(1, 1e-4)": lambda s: Gamma(1, 1e-4),
        "Gamma(1e-3, 1e-3)": lambda s: Gamma(1e-3, 1e-3),
    }
    unknown = model.system.hyperpriors
    if unknown.keys() <= model.default_precisions:
        del families["HalfCauchy(s)"]
    return {"model": {}} | {
        name: {f"{term}_precision": family(model.scales[term]) for term in unknown}
        for name, family in families.items()
        if unknown
    }
