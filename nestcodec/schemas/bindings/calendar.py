"""The binding of a date or time that follows a calendar."""

from dataclasses import dataclass, fields
from typing import Any

from nestcodec.codecs import NumericalCodec
from nestcodec.codecs.calendar import Calendar, CalendarCodec, Clock
from nestcodec.schemas.bindings.base import Binding, Place, binds
from nestcodec.schemas.bindings.marginals import describe_marginal, restore_marginal
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.saving import Json

_PLAIN_SETTINGS = ("middle", "longest_plain", "counts_open")
_TABLES = ("first_day", "days", "slots", "shares")


@binds()
@dataclass(frozen=True, eq=False)
class CalendarBinding(NumberBinding):
    """Its values are the plain number's, so other fields and instructions see no difference."""

    kind = "calendar"

    @classmethod
    def of(cls, number: Any, **settings: Any) -> CalendarBinding:
        plain = {own.name: getattr(number.codec, own.name) for own in fields(NumericalCodec)}
        return cls.recast(number, codec=CalendarCodec(**plain | settings))

    def settings(self) -> Json:
        calendar, long_gaps = self.codec.calendar, self.codec.long_gaps
        own = {
            **{name: getattr(self.codec, name) for name in _PLAIN_SETTINGS},
            **{name: getattr(calendar, name) for name in _TABLES},
            "clock": calendar.clock._asdict(),
            "marginal": describe_marginal(long_gaps.marginal),
            "steps": long_gaps.steps and describe_marginal(long_gaps.steps),
            "logistics": long_gaps.logistics,
            "blend_rate": long_gaps.blend_rate,
        }
        return super().settings() | {"calendar": own}

    @classmethod
    def restore(cls, node: Json, place: Place) -> Binding:
        own = node["calendar"]
        long_gaps = NumericalCodec(
            marginal=restore_marginal(own["marginal"]),
            steps=own["steps"] and restore_marginal(own["steps"]),
            embeds_steps=node["embeds_steps"],
            logistics=own["logistics"],
            blend_rate=own["blend_rate"],
        )
        return cls.of(
            NumberBinding.restore(node, place),
            calendar=Calendar(Clock(**own["clock"]), *(own[name] for name in _TABLES)),
            long_gaps=long_gaps,
            **{name: own[name] for name in _PLAIN_SETTINGS},
        )
