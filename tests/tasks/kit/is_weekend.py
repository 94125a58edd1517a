def is_weekend(day):
    """Whether the day is a Saturday or a Sunday."""
    return day == "Sat" or day == "Sun"
