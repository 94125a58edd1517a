def top_scores(scores, count):
    """The highest scores, the best first."""
    ranked = sorted(scores, reverse=True)
    return ranked[:count]
