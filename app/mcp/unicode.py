"""Repairing a request that is not valid Unicode, which the SDK would answer with a bare "Parse error".

A client that cuts a string in the middle of an emoji leaves a lone surrogate, or an unfinished UTF-8 sequence.
"""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

WARNING = "The request held invalid Unicode, such as half an emoji. Each such character was replaced with U+FFFD."

# The key in a request's `_meta` that carries the news of a repair through the SDK to the tool's handler
_REPAIRED = "agent-comm/repairedUnicode"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def repaired(request: bytes) -> bytes:
    """The request as valid UTF-8, with U+FFFD for each invalid character. A valid request is returned as it is."""
    try:
        text, bad_bytes = request.decode(), False
    except UnicodeDecodeError:
        text, bad_bytes = request.decode(errors="replace"), True
    if not (bad_bytes or _SURROGATE_ESCAPE.search(text)):
        return request
    try:
        # Parsing joins each pair of surrogates into one character, so those that remain are lone.
        message = json.loads(text)
        with contextlib.suppress(KeyError, TypeError):
            message["params"]["_meta"] = {**(dict(message["params"]).get("_meta") or {}), _REPAIRED: True}
        marked, lone = _SURROGATE.subn("\ufffd", json.dumps(message, ensure_ascii=False, separators=(",", ":")))
    except (ValueError, RecursionError):
        # The SDK answers what is not JSON.
        return text.encode()
    return marked.encode() if bad_bytes or lone else request


def was_repaired(params: Mapping[str, Any] | None) -> bool:
    meta = (params or {}).get("_meta")
    return isinstance(meta, dict) and _REPAIRED in meta
