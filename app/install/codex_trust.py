"""Codex's records of the hooks that its user trusts: in config.toml, under each hook's file, event and place."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from agent_comm.crypto.encoding import Json

# A record as Codex writes it, with the empty line before it
_RECORD = re.compile(r"""(^\n)?^\[hooks\.state\.(?P<key>".*"|'.*')\]\n(?P<body>(\w.*(\n|\Z))*)""", re.MULTILINE)
_BARE_HEADING = re.compile(r"(^\n)?^\[hooks\.state\]\n(?=\n*(\[|#|\Z))", re.MULTILINE)


def place(event: str, group: int | str, hook: int | str) -> str:
    return f"{re.sub('(?<=.)(?=[A-Z])', '_', event).lower()}:{group}:{hook}"


def moves(before: Json, after: Json) -> dict[str, str]:
    """Where each hook that stays in a hooks file stands, before and after others are taken out of it."""
    found, staying = {}, _places(after)
    for old, hook in _places(before):
        if staying and staying[0][1] == hook:
            found[old] = staying.pop(0)[0]
    return found


def _places(document: Json) -> list[tuple[str, object]]:
    return [
        (place(event, group, index), (event, hook))
        for event, groups in (document.get("hooks") or {}).items()
        for group, entry in enumerate(groups if isinstance(groups, list) else [])
        for index, hook in enumerate(entry.get("hooks") or [] if isinstance(entry, dict) else [])
    ]


def updated(text: str, hooks_file: Path, moved: Mapping[str, str]) -> str:
    """config.toml without the records of hooks that are gone, and with those of the others at their new places."""

    def rewritten(record: re.Match[str]) -> str:
        key: str = tomllib.loads(f"key = {record['key']}")["key"]
        file = key.rsplit(":", 3)[0]
        old = key[len(file) + 1 :]
        if os.path.realpath(file) != os.path.realpath(hooks_file) or moved.get(old) == old:
            return record[0]
        if old not in moved:
            return ""
        return record[0].replace(record["key"], json.dumps(f"{file}:{moved[old]}", ensure_ascii=False), 1)

    # A record that is left does no harm, so a file that is written in another way stays as it is.
    with contextlib.suppress(ValueError):
        edited = _RECORD.sub(rewritten, text)
        if edited != text and not _RECORD.search(edited):
            edited = _BARE_HEADING.sub("", edited)
        if _apart_from_records(edited) == _apart_from_records(text):
            return edited
    return text


def _apart_from_records(text: str) -> str:
    document = tomllib.loads(text)
    hooks = document.pop("hooks", {})
    return repr((document, {key: hooks[key] for key in hooks if key != "state"} if isinstance(hooks, dict) else hooks))
