"""Graph state can be edited from outside. A seal shows that a branch is as the run itself left it."""

from hashlib import blake2b

from handrail.core.data import pack
from handrail.nodes.context import Frame
from handrail.nodes.state import Position, first_position, first_visit
from handrail.nodes.visit import Visit


def seal(frame: Frame, visit: Visit, position: Position) -> None:
    if key := frame.run.record.seal_key:
        position["seal"] = frame.seals[visit.id] = _seal_of(key, frame.path, visit, position)


def is_intact(frame: Frame, visit: Visit, position: Position) -> bool:
    """Nothing gets at the state while the graph runs, so a seal that this frame made needs no checking."""
    key, found = frame.run.record.seal_key, position.get("seal", "")
    if key and not found:  # the first state is made before there is a key, and is the same in every run
        is_first = visit.node in frame.plan.start and position == first_position(visit.node)
        return is_first and visit.hash.digest() == blake2b(pack(first_visit(visit.node))).digest()
    return (
        not key or found == frame.seals.get(visit.id) or found == _seal_of(key, frame.path, visit, position)
    )


def _seal_of(key: str, path: str, visit: Visit, position: Position) -> str:
    where = pack([path, position["at"], position.get("waiting"), position.get("halted")])
    entries = b"".join(earlier.hash.digest() for earlier in visit.history)
    return blake2b(where + entries, key=key.encode(), digest_size=10).hexdigest()
