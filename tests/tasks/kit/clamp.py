def clamp(value, low, high):
    """The nearest value between low and high."""
    if value > high:
        return high
    return max(value, low)
