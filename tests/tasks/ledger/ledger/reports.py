from collections import defaultdict

from ledger.categories import category_of
from ledger.money import fmt


def totals(payments, keywords):
    sums = defaultdict(int)
    for payment in payments:
        sums[category_of(payment, keywords)] += payment.cents
    return dict(sums)


def listing(payments):
    return [f"{payment.day} {payment.payee:20} {fmt(payment.cents):>10}" for payment in payments]


def summary(payments, keywords):
    sums = totals(payments, keywords)
    lines = [f"{category:12} {fmt(cents):>10}" for category, cents in sorted(sums.items())]
    return [*lines, f"{'balance':12} {fmt(sum(sums.values())):>10}"]
