"""The flat prior."""

import math

from scipy import sparse

from hiergibbs.operators.domain import Domain
from hiergibbs.priors.base import Penalty, Prior


class Flat(Prior):
    """No prior information: the data alone must determine every coefficient.

    It suits a few coefficients, such as those of a background or a trend in a `Component`.

    Examples
    --------
    >>> background = hg.Component(1.0, hg.Flat())
    """

    def __init__(self) -> None:
        super().__init__(mean=0.0, precision=None)
        self.shape = None

    def __repr__(self) -> str:
        return "Flat()"

    def penalty(self, domain: Domain) -> Penalty:
        return Penalty(None, sparse.eye_array(math.prod(domain.shape), format="csr"), 0.0)
