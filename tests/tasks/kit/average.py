def average(numbers):
    """The mean, or 0 for no numbers."""
    if not numbers:
        return 0
    return sum(numbers) / len(numbers)
