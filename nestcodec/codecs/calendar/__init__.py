"""Dates and times that follow a calendar."""

from nestcodec.codecs.calendar.calendar import Calendar, Clock
from nestcodec.codecs.calendar.codec import CalendarCodec

__all__ = ["Calendar", "CalendarCodec", "Clock"]
