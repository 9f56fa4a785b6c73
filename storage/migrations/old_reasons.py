"""Schema 2 kept only the sentence of a request's reason."""

import re
from contextlib import suppress
from string import Formatter
from typing import Any

from handrail.core.data import from_json, pack, unpack
from handrail.core.errors import StorageError
from handrail.core.reasons import PAST, SENTENCES, Reason
from handrail.storage.database import Transaction, in_pages


def fill_reasons(tx: Transaction) -> None:
    for request_id, kind, detail in in_pages(tx, "requests", ["id"], "kind, detail"):
        with suppress(StorageError, LookupError, TypeError):  # a damaged row is reported when it is read
            text = (fields := unpack(detail))["reason"]
            reason = Reason(kind, {"text": text}) if kind in ("review", "question") else reason_of(text)
            tx.execute(
                "UPDATE requests SET detail = ? WHERE id = ?", [pack(fields | reason.as_data()), request_id]
            )


def reason_of(text: str) -> Reason:
    """The table of sentences, read backwards. A reading counts only if it gives the same text again."""
    for code, sentence in SENTENCES.items():
        parts = list(Formatter().parse(sentence))
        if not any(words.strip(".") for words, *_ in parts):  # it would fit any text
            continue
        pattern = "".join(
            re.escape(words) + (r"(\S+)" if name in ("node", "tool") else "(.+?)" if name else "")
            for words, name, *_ in parts
        )
        if found := re.fullmatch(pattern, text, re.DOTALL):
            with suppress(ValueError, LookupError):
                pieces = zip(parts, found.groups(), strict=False)
                values = {str(name): _value(name, spec, piece) for (_, name, spec, _), piece in pieces}
                if str(reason := Reason(code, values)) == text:
                    return reason
    return Reason.other(text)


def _value(name: str | None, spec: str | None, text: str) -> Any:
    if name == "cause":
        return reason_of(text).as_data()
    if spec in ("list", "all"):
        return text.split(", ")
    if spec == "past":
        return {word: decision for decision, word in PAST.items()}[text]
    return from_json(text) if spec else text
