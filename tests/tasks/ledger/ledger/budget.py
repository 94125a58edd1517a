from ledger.money import fmt
from ledger.reports import totals


def overspent(payments, settings):
    """By how many cents each category is over its limit."""
    spending = [payment for payment in payments if payment.is_spending]
    sums = totals(spending, settings.keywords)
    excess = {name: -sums.get(name, 0) - limit for name, limit in settings.budgets.items()}
    return {name: cents for name, cents in excess.items() if cents > 0}


def warnings(payments, settings):
    excess = overspent(payments, settings)
    return [f"{name} is over budget by {fmt(cents)}" for name, cents in sorted(excess.items())]
