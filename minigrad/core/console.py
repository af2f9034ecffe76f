"""Text for a standard output that lacks some characters, as a pipe or a file on Windows does."""

import codecs
import sys
import unicodedata

ERRORS = "minigrad.spell"  # the name of the error handler, for `encode` and for streams

_SIGNS = {"−": "-", "–": "-", "—": "-", "·": "*", "×": "x", "←": "<-", "→": "->", "≤": "<=", "≥": ">=", "≈": "~"}
_SIGNS |= {"±": "+-", "√": "sqrt ", "‖": "||", "Σ": "sum", "Π": "prod", "∂": "d", "∞": "inf", "′": "'", "½": "1/2"}
_SIGNS |= {"⌊": "floor(", "⌋": ")", "⌈": "ceil(", "⌉": ")", "µ": "u", "…": "...", "⁻": "^-", "\u0302": "_hat"}


def for_stdout(text: str) -> str:
    """The text, with each character that standard output cannot encode spelled in ASCII: `x @ W^T - beta`."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, ERRORS).decode(encoding)


def _spelled(character: str) -> str:
    if character in _SIGNS:
        return _SIGNS[character]
    if letter := unicodedata.name(character, "").partition("GREEK SMALL LETTER ")[2].lower():
        return letter
    if letter := unicodedata.name(character, "").partition("GREEK CAPITAL LETTER ")[2]:
        return letter.capitalize()
    tag, plain = unicodedata.decomposition(character).partition(" ")[0], unicodedata.normalize("NFKC", character)
    if tag in ("<super>", "<sub>") and plain.isascii():
        return ("^" if tag == "<super>" else "_") + plain
    return ascii(character)[1:-1]


def _spell(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(ERRORS, _spell)
