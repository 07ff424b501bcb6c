"""Escaping users' text, such as file names, so that a terminal or a spreadsheet shows it and does not execute it."""


def printable(text: object) -> str:
    """Return one line in which control characters, which a terminal would obey, and undecodable bytes are escaped."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def spreadsheet_text(text: str) -> str:
    """Printable text that a spreadsheet will not run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
