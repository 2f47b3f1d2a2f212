"""Student-t differences."""

from collections.abc import Sequence
from typing import Any

from hiergibbs.hyperpriors.local_gamma import GammaMixing
from hiergibbs.priors.local_scales import LocalScalePrior
from hiergibbs.validation import positive_number


class Student(LocalScalePrior):
    """Student-t differences: p(x | δ) ∝ δ^(r/2) ∏ᵢ (1 + δ (D(x - mean))ᵢ²/df)^(-(df + 1)/2).

    Parameters
    ----------
    shape, order, boundary, mean, precision, spacing, nonnegative
        As for `GMRF`. `prior_sd` = δ^-½ is the scale of the t distribution.
    df : float
        The degrees of freedom. 1 gives Cauchy differences, and a large value the `GMRF`.

    Examples
    --------
    >>> steps = hg.Student(100, df=2)
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        order: int = 1,
        boundary: str | None = None,
        mean: Any = 0.0,
        precision: Any = None,
        *,
        df: float = 1.0,
        spacing: Any = None,
        nonnegative: bool = False,
    ) -> None:
        super().__init__(
            shape, order, boundary, mean, precision, spacing=spacing, nonnegative=nonnegative
        )
        self.df = positive_number(df, "df")
        self.factor = GammaMixing(self.df)
