OTHER = "other"


def category_of(payment, keywords):
    """The first category that has a keyword in the payee's name."""
    payee = payment.payee.lower()
    for category, words in keywords.items():
        if any(word in payee for word in words):
            return category
    return OTHER
