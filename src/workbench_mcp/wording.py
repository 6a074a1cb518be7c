"""Small things that messages have in common."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def encodable(text: str) -> str:
    """Spells out lone surrogates, which no transport or database takes.

    Undecodable bytes in a file name or from a terminal leave them, and a model may send one.
    """
    return text.encode(errors="backslashreplace").decode()
