"""A config's text with our part put in or taken out. No I/O. Text that cannot be merged into raises ValueError."""

import contextlib
import fnmatch
import functools
import itertools
import json
import operator
import tomllib
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import tomlkit

from agent_comm.crypto.encoding import Json
from agent_comm.install import codex_trust, jsonc
from agent_comm.install.config_files import SERVER, ConfigFile, ListItems
from agent_comm.install.launch import approvable, hook_command, tool_names

# An entry that had these reached us over HTTP. Its other keys, such as `env` or a timeout, are the user's and stay.
_HTTP_KEYS = ("type", "url", "httpUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var")


def snippet(file: ConfigFile) -> str:
    if file.is_toml and file.whole is None:
        return tomlkit.dumps({str(file.servers): {SERVER: _toml_table(file.server)}})
    return added("", file)


def added(text: str, file: ConfigFile) -> str:
    if file.whole is not None:
        return file.whole
    if file.is_toml:
        return _toml(text, file, file.server)
    document = _json(text, file)
    for key, value in file.required.items():
        if document.get([key]) is None:
            document.set([key], value)
    if file.servers:
        for key, value in file.server.items():
            document.set([file.servers, SERVER, key], value)
        for key in set(_HTTP_KEYS) - set(file.server):
            document.delete([file.servers, SERVER, key])
    for event, entries in file.hooks.items():
        present = document.get(["hooks", event]) or []
        # Hooks that are right already stay where they are: Codex ties its user's trust to their place in the list.
        if _commands(present, file.client) != _commands(entries, file.client):
            _remove_hooks(document, event, file.client)
            for entry in entries:
                document.set(["hooks", event, len(document.get(["hooks", event]) or [])], entry)
    if file.items:
        _set_items(document, file.items, file.items.wanted)
    if file.permissions:
        _set_permissions(document, file.permissions)
    return document.text


def removed(text: str, file: ConfigFile) -> str:
    """The text without our part, or empty text if nothing else was in it."""
    if file.whole is not None:
        return ""
    if file.trust:
        return codex_trust.updated(text, *file.trust)
    if not (file.servers or file.hooks or file.items):
        return text
    if file.is_toml:
        return _toml(text, file, None)
    document = _json(text, file)
    before, emptied = document.text, list[jsonc.Path]()
    if file.servers and document.get([*file.within, file.servers, SERVER]) is not None:
        document.delete([*file.within, file.servers, SERVER])
        # Claude Code gives every project a list of servers, even an empty one.
        emptied += [] if file.within else [[file.servers]]
    for event in document.get(["hooks"]) or {} if file.hooks else ():
        if _remove_hooks(document, event, file.client, file.kept_hooks):
            emptied += [["hooks", event], ["hooks"]]
    if file.items:
        _set_items(document, file.items, [])
    if file.permissions:
        _set_permissions(document, {})
    for path in emptied:
        if document.is_bare(path):
            document.delete(path)
    if document.text == before:
        return text
    only_ours = "".join(document.text.split()) == json.dumps(file.required, separators=(",", ":"))
    return "" if only_ours else document.text


def parsed(text: str, file: ConfigFile) -> Json:
    return tomllib.loads(text) if file.is_toml else _json(text, file).get([])


def present(text: str, file: ConfigFile) -> tuple[Json | None, list[str]]:
    """Our server's entry, and the commands of our hooks."""
    document = parsed(text, file) if file.whole is None else {}
    servers = functools.reduce(operator.getitem, file.within, document).get(file.servers or "")
    server = servers.get(SERVER) if isinstance(servers, dict) else None
    events = (document.get("hooks") or {}) if file.hooks else {}
    hooks = [command for entries in events.values() for command in _commands(entries, file.client)]
    return server if isinstance(server, dict) else None, hooks


def _json(text: str, file: ConfigFile) -> jsonc.Document:
    document = jsonc.Document(text)
    if not isinstance(document.get([]), dict):
        raise ValueError("it must hold one JSON object")
    shapes: list[tuple[list[str], type]] = []
    if file.servers:
        shapes += [([file.servers], dict), ([file.servers, SERVER], dict)]
    for event in file.hooks:
        shapes += [(["hooks"], dict), (["hooks", event], list)]
    if file.items:
        shapes += [(list(file.items.path[:-1]), dict), (list(file.items.path), list)]
    if file.permissions and not isinstance(document.get(["permission"]), str):
        shapes.append((["permission"], dict))
    for path, kind in shapes:
        if not isinstance(document.get(path), kind | None):
            raise ValueError(f"{'.'.join(path)} must be {'an object' if kind is dict else 'a list'}")
    return document


def _set_items(document: jsonc.Document, items: ListItems, wanted: list[str]) -> None:
    path, before = list(items.path), document.text
    for index, item in reversed(list(enumerate(document.get(path) or []))):
        if item in items.known and item not in wanted:
            document.delete([*path, index])
    for item in wanted:
        if item not in (listed := document.get(path) or []):
            document.set([*path, len(listed)], item)
    while path and document.text != before and document.is_bare(path):
        document.delete(path)
        path = path[:-1]


def opencode_rule(rules: Json | str | None, key: str) -> object:
    """What OpenCode's `permission` says of a tool. The last pattern that matches counts."""
    rules = {"*": rules} if isinstance(rules, str) else rules or {}
    return next((rule for pattern, rule in reversed(rules.items()) if fnmatch.fnmatchcase(key, pattern)), "allow")


def _set_permissions(document: jsonc.Document, wanted: dict[str, str]) -> None:
    """Sets OpenCode's rules. A tool that its user has denied, or singled out to be asked about, stays so."""
    rules, before = document.get(["permission"]) or {}, document.text
    if isinstance(rules, str):
        # One word stands for every tool.
        rules = {"*": rules}
        if wanted:
            document.set(["permission"], rules)
    may_approve = [f"{SERVER}_{tool}" for tool in approvable()]
    # If every mail tool is set to ask, an install with `--ask` did that, and the user singled none out.
    has_asked = all(rules.get(f"{SERVER}_{tool}") in ("ask", "deny") for tool in approvable("comm"))
    for key in (f"{SERVER}_{tool}" for tool in tool_names()):
        is_singled_out = rules.get(key) == "ask" and key in may_approve and not has_asked
        if is_singled_out or opencode_rule(rules, key) not in ("allow", "ask"):
            continue
        if key in wanted:
            document.set(["permission", key], wanted[key])
        else:
            document.delete(["permission", key])
    if document.text != before and document.is_bare(["permission"]):
        document.delete(["permission"])


def our_hooks(entries: Any, client: str) -> Iterator[tuple[list[str | int], str]]:
    """The path and command of each of our hooks in an event's list, which holds hooks or groups of them."""
    for index, entry in enumerate(entries if isinstance(entries, list) else []):
        if command := hook_command(entry, client):
            yield [index], command
        elif isinstance(entry, dict):
            yield from (([index, "hooks", *path], hook) for path, hook in our_hooks(entry.get("hooks"), client))


def _commands(entries: Any, client: str) -> list[str]:
    return [command for _, command in our_hooks(entries, client)]


def _remove_hooks(document: jsonc.Document, event: str, client: str, kept: Container[str] = ()) -> bool:
    found = [hook for hook in our_hooks(document.get(["hooks", event]), client) if hook[1] not in kept]
    for path, _ in reversed(found):
        document.delete(["hooks", event, *path])
        if len(path) > 1 and document.is_bare(["hooks", event, path[0], "hooks"]):
            document.delete(["hooks", event, path[0]])
    return bool(found)


def _toml(text: str, file: ConfigFile, server: Json | None) -> str:
    key, wanted = str(file.servers), tomllib.loads(text)
    servers = wanted.setdefault(key, {})
    if not isinstance(servers, dict) or not isinstance(old := servers.pop(SERVER, None), dict | None):
        raise ValueError(f"{key} must hold one table for each server")
    if server is not None:
        servers[SERVER] = _codex_entry(old or {}, server)
    if servers.get(SERVER) == old:
        return text
    for edited in _toml_edits(text, file, old, servers.get(SERVER)):
        # TOML has many ways to write one table, so an edit counts only if it reads back as intended.
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if repr(_ordered({key: {}} | tomllib.loads(edited))) == repr(_ordered(wanted)):
                return edited if edited.strip() else ""
    raise ValueError(f"{key} is written in a way that cannot be edited safely")


def _codex_entry(old: Json, ours: Json) -> Json:
    """Our entry merged into the old one. The user's other keys, timeout and settings of single tools stay."""
    entry = {name: value for name, value in old.items() if name not in _HTTP_KEYS} | ours
    entry |= {name: old[name] for name in ("startup_timeout_sec",) if name in old}
    tools = old.get("tools", {})
    if not isinstance(tools, dict) or not all(isinstance(settings, dict) for settings in tools.values()):
        raise ValueError(f"mcp_servers.{SERVER}.tools must hold one table for each tool")
    tools = {name: dict(settings) for name, settings in tools.items()}
    for name in approvable():
        if name in ours.get("tools", {}):
            tools[name] = ours["tools"][name] | tools.get(name, {})
        elif tools.get(name, {}).get("approval_mode") == "approve":
            del tools[name]["approval_mode"]
    entry["tools"] = {name: settings for name, settings in tools.items() if settings}
    return {name: value for name, value in entry.items() if name != "tools" or value}


def _toml_table(entry: Json) -> Json:
    """The entry as tomlkit should write it, with each tool's settings on one line."""
    tools = tomlkit.table()
    for name, settings in entry.get("tools", {}).items():
        line = tomlkit.inline_table()
        line.update(settings)
        tools[name] = line
    return entry | ({"tools": tools} if tools else {})


def _toml_edits(text: str, file: ConfigFile, old: Json | None, new: Json | None) -> Iterator[str]:
    """Candidate texts in which our entry is changed from `old` to `new`, the least invasive first."""
    if old is None:
        yield _appended(text, file, new or {})
    document = tomlkit.parse(text)
    servers = document.setdefault(str(file.servers), {})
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
        servers[SERVER], old = tomlkit.inline_table(), {}
    for name in old.keys() - new.keys():
        del servers[SERVER][name]
    for name, value in new.items():
        if old.get(name) != value:
            servers[SERVER][name] = value
    yield tomlkit.dumps(document)
    # An entry whose tools are dotted keys, or tables scattered over the file, is written anew.
    for without in _toml_edits(text, file, old, None) if old else ():
        yield _appended(without, file, new)


def _appended(text: str, file: ConfigFile, entry: Json) -> str:
    return (text.removesuffix("\n") + "\n\n" if text.strip() else "") + snippet(replace(file, server=entry))


def _ordered(value: Any) -> Any:
    """The value with its tables sorted by key. Compare the `repr` of two, since nan differs from itself."""
    return sorted((key, _ordered(part)) for key, part in value.items()) if isinstance(value, dict) else value
