def slug(title):
    """The title in lower case, with hyphens for spaces."""
    title = title.lower()
    return title.replace(" ", "-")
