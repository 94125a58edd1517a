def fee(weight):
    if weight > 20:
        raise OverflowError("too heavy")
    return 17 if weight > 5 else 4
