def discounted(price, percent):
    """The price after a discount."""
    saving = price * percent / 100
    return price - saving
