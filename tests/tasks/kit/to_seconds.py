def to_seconds(hours, minutes):
    """A duration in seconds."""
    return hours * 3600 + minutes * 60
