from calendar import monthrange
from datetime import date


def month_bounds(text):
    """The first and the last day of a month such as 2025-03."""
    year, month = (int(part) for part in text.split("-"))
    return date(year, month, 1), date(year, month, monthrange(year, month)[1])


def in_month(payments, month):
    first, last = month_bounds(month)
    return [payment for payment in payments if first <= payment.day <= last]
