"""Picking a point on the trade-off curve that `learn` left in the model."""

from stillwell.core.errors import StillwellError
from stillwell.core.model import Model, OperatingPoint
from stillwell.sensor.settings import Settings


def thresholds_for(model: Model, settings: Settings) -> dict[str, float]:
    """Those that the model was learned with, unless the settings ask for others."""
    if (
        not model.curve
        or not {"false_incidents_per_day", "operating_point"} & settings.model_fields_set
    ):
        return model.thresholds
    return pick_point(model.curve, settings).thresholds


def pick_point(curve: list[OperatingPoint], settings: Settings) -> OperatingPoint:
    if settings.operating_point == "precision":
        if all(point.precision is None for point in curve):
            raise StillwellError(
                "`operating_point: precision` needs a model learned with "
                "labelled attacks that it can see"
            )
        return max(curve, key=lambda point: (point.precision or 0, point.recall or 0))
    within = [p for p in curve if p.false_incidents_per_day <= settings.false_incidents_per_day]
    if not within:
        raise StillwellError(
            f"the model's thresholds go down to {curve[0].false_incidents_per_day:.2g} false "
            "incidents a day; learn again with the lower budget"
        )
    return within[-1]
