"""Months to a year ahead, from the weather and the calendar."""

from metercast.models.year_ahead.method import YearAhead

__all__ = ["YearAhead"]
