"""A model whose systems are changed on their way to the samplers."""

from collections.abc import Callable, Mapping

from hiergibbs.model import Model
from hiergibbs.system import System


class ModelView(Model):
    """The model with `change` applied to its system, at any values of its parameters."""

    _change: Callable[[System], System]

    def __init__(self, model: Model, change: Callable[[System], System]) -> None:
        vars(self).update(vars(model), system=change(model.system), _change=change)

    def system_at(self, values: Mapping[str, float]) -> System:
        return self._change(super().system_at(values))
