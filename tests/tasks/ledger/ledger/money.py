"""Amounts are whole cents, so that sums are exact."""


def parse_amount(text):
    text = text.strip()
    sign = -1 if text.startswith("-") else 1
    euros, _, cents = text.lstrip("+-").partition(".")
    return sign * (int(euros) * 100 + int(cents.ljust(2, "0")))


def fmt(cents):
    sign = "-" if cents < 0 else ""
    euros, rest = divmod(abs(cents), 100)
    return f"{sign}{euros}.{rest:02}"
