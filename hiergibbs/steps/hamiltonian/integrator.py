"""Three-stage splitting integrators, as the kicks and drifts of one trajectory."""

# The kick and then the drift that follow each gradient, in steps; a whole splitting takes three.
Schedule = list[tuple[float, float]]

_INNER_KICK = 0.38111989033452  # Blanes, Casas and Sanz-Serna (2014)
# The inner kick, and the processor's drift and kick (Blanes, Calvo, Casas and Sanz-Serna 2021).
_PROCESSED = 0.343684, -0.084690, 0.071880


def schedule(count: int, is_processed: bool) -> Schedule:
    """Return about `count` steps, in an order that reads the same backwards.

    Processing costs four more gradients, and more than halves the variance of the energy's error.
    """
    inner, pre_drift, pre_kick = _PROCESSED if is_processed else (_INNER_KICK, 0.0, 0.0)
    outer, drift = 0.5 - inner, inner / (6 * inner - 1)
    stages = max(round(count / 3), 1)
    kicks = [outer, *[inner, inner, 2 * outer] * (stages - 1), inner, inner, outer]
    drifts = [drift, 1 - 2 * drift, drift] * stages
    if is_processed:
        kicks = [pre_kick, -pre_kick, *kicks, -pre_kick, pre_kick]
        drifts = [pre_drift, -pre_drift, *drifts, -pre_drift, pre_drift]
    return [(3 * kick, 3 * drift) for kick, drift in zip(kicks, [*drifts, 0.0], strict=True)]
