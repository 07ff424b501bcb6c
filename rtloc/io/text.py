"""Users' text, such as file names, stays text wherever it is shown."""


def printable(text: object) -> str:
    """One line without control characters, which a terminal would obey, or undecodable bytes. They show as escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def spreadsheet_text(text: str) -> str:
    """Printable text that a spreadsheet will not run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
