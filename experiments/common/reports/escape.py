"""Keep users' text as text in Markdown, spreadsheets, plots and the terminal."""

import re


def printable(text: object) -> str:
    """Return one line with no control characters."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def markdown(text: object) -> str:
    """Return one line in which nothing is markup, a formula, a link or a table border."""
    line = printable(text).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is not emphasis, and names like paper_score stay readable.
    line = re.sub(r"[\\`*\[\]|$~#{}]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return re.sub(r"^(\d*)([-+.)])(?=[-\s]|$)", r"\1\\\2", line)


def spreadsheet(text: str) -> str:
    """Return a CSV cell that no spreadsheet runs as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def mathtext(text: object) -> str:
    """Return a label that Matplotlib draws as it stands."""
    return printable(text).replace("$", r"\$")
