"""Walking a graph of names."""

from collections.abc import Callable, Iterable


def reachable(starts: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    """The starts, and all that any path from them leads to."""
    found = set(starts)
    ahead = list(found)
    while ahead:
        new = set(following(ahead.pop())) - found
        found |= new
        ahead += new
    return found
