def initials(name):
    """The first letter of each word, in upper case."""
    letters = [word[0] for word in name.split()]
    return "".join(letters).upper()
