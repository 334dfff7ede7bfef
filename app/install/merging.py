"""A config's text with our part put in or taken out. No I/O. Text that cannot be merged into raises ValueError."""

import itertools
import json
import tomllib
from collections.abc import Iterator
from typing import Any

import tomlkit

from agent_comm.crypto.encoding import Json
from agent_comm.install import jsonc
from agent_comm.install.targets import SERVER, Target, is_our_hook

# An entry that had these reached us over HTTP. Its other keys, such as `env` or a time-out, are the user's and stay.
_HTTP_KEYS = ("type", "url", "httpUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var")


def snippet(target: Target) -> str:
    content = {
        **target.required,
        **({target.servers: {SERVER: target.server}} if target.servers else {}),
        **({"hooks": target.hooks} if target.hooks else {}),
    }
    return tomlkit.dumps(content) if target.is_toml else json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def added(text: str, target: Target, client: str) -> str:
    if target.is_toml:
        return _toml(text, target, target.server)
    document = _json(text, target)
    for key, value in target.required.items():
        if document.get([key]) is None:
            document.set([key], value)
    if target.servers:
        for key, value in target.server.items():
            document.set([target.servers, SERVER, key], value)
        for key in set(_HTTP_KEYS) - set(target.server):
            document.delete([target.servers, SERVER, key])
    for event, entries in target.hooks.items():
        present = document.get(["hooks", event]) or []
        # Hooks that are right already stay where they are: Codex ties its user's trust to their place in the list.
        if _commands(present, client) != _commands(entries, client):
            _remove_hooks(document, event, client)
            for entry in entries:
                document.set(["hooks", event, len(document.get(["hooks", event]) or [])], entry)
    return document.text


def removed(text: str, target: Target, client: str) -> str:
    """Empty if nothing else was in it."""
    if target.is_toml:
        return _toml(text, target, None)
    document = _json(text, target)
    before, emptied = document.text, list[jsonc.Path]()
    if target.servers and document.get([target.servers, SERVER]) is not None:
        document.delete([target.servers, SERVER])
        emptied.append([target.servers])
    for event in document.get(["hooks"]) or {} if target.hooks else ():
        if _remove_hooks(document, event, client):
            emptied += [["hooks", event], ["hooks"]]
    for path in emptied:
        if document.is_bare(path):
            document.delete(path)
    if document.text == before:
        return text
    only_ours = "".join(document.text.split()) == json.dumps(target.required, separators=(",", ":"))
    return "" if only_ours else document.text


def present(text: str, target: Target, client: str) -> tuple[Json | None, list[str]]:
    """Our server's entry, and the commands of our hooks."""
    document = tomllib.loads(text) if target.is_toml else _json(text, target).get([])
    servers = document.get(target.servers or "")
    server = servers.get(SERVER) if isinstance(servers, dict) else None
    events = (document.get("hooks") or {}) if target.hooks else {}
    hooks = [command for entries in events.values() for command in _commands(entries, client)]
    return server if isinstance(server, dict) else None, hooks


def _json(text: str, target: Target) -> jsonc.Document:
    document = jsonc.Document(text)
    if not isinstance(document.get([]), dict):
        raise ValueError("it must hold one JSON object")
    shapes: list[tuple[list[str], type]] = []
    if target.servers:
        shapes += [([target.servers], dict), ([target.servers, SERVER], dict)]
    for event in target.hooks:
        shapes += [(["hooks"], dict), (["hooks", event], list)]
    for path, kind in shapes:
        if not isinstance(document.get(path), kind | None):
            raise ValueError(f"{'.'.join(path)} must be {'an object' if kind is dict else 'a list'}")
    return document


def _our_hooks(entries: Any, client: str) -> Iterator[tuple[list[str | int], Json]]:
    """Each with its path in an event's list, which holds hooks or groups of them."""
    for index, entry in enumerate(entries if isinstance(entries, list) else []):
        if is_our_hook(entry, client):
            yield [index], entry
        elif isinstance(entry, dict):
            yield from (([index, "hooks", *path], hook) for path, hook in _our_hooks(entry.get("hooks"), client))


def _commands(entries: Any, client: str) -> list[str]:
    return [hook["command"] for _, hook in _our_hooks(entries, client)]


def _remove_hooks(document: jsonc.Document, event: str, client: str) -> bool:
    found = list(_our_hooks(document.get(["hooks", event]), client))
    for path, _ in reversed(found):
        document.delete(["hooks", event, *path])
        if len(path) > 1 and document.is_bare(["hooks", event, path[0], "hooks"]):
            document.delete(["hooks", event, path[0]])
    return bool(found)


def _toml(text: str, target: Target, server: Json | None) -> str:
    key, wanted = str(target.servers), tomllib.loads(text)
    servers = wanted.setdefault(key, {})
    if not isinstance(servers, dict) or not isinstance(old := servers.pop(SERVER, None), dict | None):
        raise ValueError(f"{key} must hold one table for each server")
    if server is not None:
        servers[SERVER] = {name: value for name, value in (old or {}).items() if name not in _HTTP_KEYS} | server
    if servers.get(SERVER) == old:
        return text
    for edited in _toml_edits(text, target, old, servers.get(SERVER)):
        # TOML has many ways to write one table, so an edit counts only if it reads back as intended.
        try:
            if repr(_ordered({key: {}} | tomllib.loads(edited))) == repr(_ordered(wanted)):
                return edited if edited.strip() else ""
        except tomllib.TOMLDecodeError:
            continue
    raise ValueError(f"{key} is written in a way that cannot be edited safely")


def _toml_edits(text: str, target: Target, old: Json | None, new: Json | None) -> Iterator[str]:
    if old is None:
        yield (text.removesuffix("\n") + "\n\n" if text else "") + snippet(target)
    document = tomlkit.parse(text)
    servers = document.setdefault(str(target.servers), {})
    if new is None:
        # tomlkit counts the comments after a table as its own, but they mostly head the next.
        lines = servers[SERVER].as_string().splitlines(keepends=True) if hasattr(servers[SERVER], "as_string") else []
        trailing = ""
        while lines and lines[-1].strip()[:1] in ("", "#"):
            trailing = lines.pop() + trailing
        del servers[SERVER]
        edited = tomlkit.dumps(document)
        pairs = zip(text.splitlines(keepends=True), edited.splitlines(keepends=True), strict=False)
        at = sum(len(line) for line, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
        if trailing.strip():
            yield edited[:at] + trailing.lstrip("\n") + edited[at:]
        yield edited.rstrip("\n") + "\n"
        return
    if old is None:
        servers[SERVER] = tomlkit.inline_table()
    for name in (old or {}).keys() - new.keys():
        del servers[SERVER][name]
    for name, value in new.items():
        if (old or {}).get(name) != value:
            servers[SERVER][name] = value
    yield tomlkit.dumps(document)


def _ordered(value: Any) -> Any:
    """Compared as text, since nan differs from itself."""
    return sorted((key, _ordered(part)) for key, part in value.items()) if isinstance(value, dict) else value
