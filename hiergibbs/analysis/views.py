"""A model whose systems are changed on their way to the samplers."""

from collections.abc import Callable, Mapping
from typing import Self

from hiergibbs.model import Model
from hiergibbs.system import System


class ModelView(Model):
    """The model with `change` applied to its system, at any parameters and with any margins."""

    _model: Model
    _change: Callable[[System], System]

    def __init__(self, model: Model, change: Callable[[System], System]) -> None:
        vars(self).update(vars(model), system=change(model.system), _model=model, _change=change)

    def system_at(self, values: Mapping[str, float]) -> System:
        return self._change(self._model.system_at(values))

    def covering(self, values: Mapping[str, float]) -> Self:
        wider = self._model.covering(values)
        return self if wider is self._model else type(self)(wider, self._change)
