"""Objects that cannot change once built, so that models can share them."""

import copy
from typing import Any, Self


class Immutable:
    """Each attribute can be set once."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(f"{type(self).__name__} is immutable; cannot change {name!r}")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; cannot delete {name!r}")

    def replace(self, **changes: Any) -> Self:
        """Return a shallow copy with other attributes, which are not checked."""
        other = copy.copy(self)
        other.__dict__.update(changes)
        return other
