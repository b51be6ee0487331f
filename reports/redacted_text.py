"""What may stay of a sentence in a redacted result."""

from __future__ import annotations

import re
from collections.abc import Collection

HIDDEN = "redacted"

_HIDDEN_WORD = "[...]"
_SHAPE = r"\[[\d,]*\]"
# Phrases whose numbers are shapes, positions or scores, and never a tensor's values.
_PHRASE = re.compile(
    rf"shape {_SHAPE} for {_SHAPE}|worst at {_SHAPE}|-?\d[\d,.]*( dB\b| times\b|%)"
    r"|\d+( of \d+)? (single )?(codes|elements|samples?|layers?|nodes)\b|\b(axis|sample|step) \d+"
)
_PLAIN_WORD = re.compile(r"-{0,2}[A-Za-z][\w'-]*(=([A-Za-z]\w*|[01]))?", re.ASCII)
_PUNCTUATION = "(),.;:"
_QUOTES = "'\"`"


def own_words(sentence: str, names: Collection[str]) -> str:
    """Of a sentence that layerdiff wrote: its plain words, its scores, and any of `names`.

    So a number, a path, a file's name and anything else in quotes are hidden.
    """

    def word(found: re.Match[str]) -> str:
        whole = found[0]
        bare = whole.strip(_PUNCTUATION)
        is_name = whole in names or bare.strip(_QUOTES) in names
        if found["phrase"] or not bare or is_name or _PLAIN_WORD.fullmatch(bare):
            return whole
        return whole.replace(bare, _HIDDEN_WORD, 1)

    return re.sub(rf"(?P<phrase>\(?(?:{_PHRASE.pattern}))|\S+", word, sentence)


def before_quotation(sentence: str) -> str:
    """Where our sentences quote a target or a library, they do so after a colon."""
    return sentence.partition(": ")[0]
