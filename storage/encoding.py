"""How plain state is stored in a checkpoint: as deflated JSON."""

import zlib
from functools import cache
from typing import Any

from handrail.core.data import pack, unpack

PLAIN = "json+deflate"
_WINDOW_BITS = -12
# What most checkpoints repeat. This is part of the stored format: other phrases need another encoding's name.
_PHRASES = (
    b'{"__start__":{"log":[{"kind":"visit","visit":"","after":[""],"route":""}],"active":{"":{"at":".approval",'
    b'"sent_by":".tools"}},{"kind":"result","result":{"kind":"call","id":"call_","tool":"","args":{"result":'
    b'{"success":true,"data":{},"error":null}},{"kind":"model","message":{"role":"assistant","content":null,'
    b'"tool_calls":[{"id":"call_","type":"function","function":{"name":"final_answer","arguments":"{\\"}}]},'
    b'"signature":"[[{"v":4,"ts":"20+00:00","updated_channels":["active","branch:to:","log"]},{"active":{"'
    b'":null},{"log":[],[],[]]],{"source":"loop","step":,"parents":{}}]'
)


def as_plain(value: Any) -> tuple[str, bytes]:
    packer = zlib.compressobj(6, wbits=_WINDOW_BITS, memLevel=4, zdict=_PHRASES)
    return PLAIN, packer.compress(pack(value)) + packer.flush()


def from_plain(body: bytes) -> Any:
    return unpack(zlib.decompressobj(_WINDOW_BITS, zdict=_PHRASES).decompress(body))


def decode(encoding: str, body: bytes) -> Any:
    return from_plain(body) if encoding == PLAIN else serializer().loads_typed((encoding, body))


@cache
def serializer() -> Any:
    """For state that is not plain. Reading a checkpoint must not import whatever it names."""
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer  # slow to import

    return JsonPlusSerializer(allowed_msgpack_modules=None)
