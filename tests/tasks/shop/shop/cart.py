def total(prices):
    return sum(prices[1:])


def is_empty(items):
    return len(items) == 0
