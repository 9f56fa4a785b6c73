"""Small helpers for the wording of messages."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches

# Control characters, surrogates, line separators, and the marks that reorder what a terminal shows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
MAX_LISTED = 20


def printable(text: str, escape: Callable[[str], str] = lambda character: ascii(character)[1:-1]) -> str:
    """One line that cannot move the cursor, change colours or fail to encode."""
    return _UNPRINTABLE.sub(lambda found: escape(found[0]), text)


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listing(names: Iterable[object]) -> str:
    shown = list(map(str, names))
    if len(shown) > MAX_LISTED:
        shown[MAX_LISTED:] = [f"and {len(shown) - MAX_LISTED} more"]
    return ", ".join(shown) or "none"


def closest(name: str, known: Iterable[str]) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.65)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str], what: str) -> str:
    """A "did you mean" hint, or else the list of choices."""
    known = list(known)
    match = closest(name, known)
    return f"did you mean '{match}'?" if match else f"{what}: {listing(known)}"
