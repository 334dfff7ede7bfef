"""Whether what a client's config holds of ours would let an agent work with nobody there. It only reads."""

import fnmatch
import re

from agent_comm.crypto.encoding import Json
from agent_comm.install import codex_trust, config_files, edit, write
from agent_comm.install.config_files import SERVER, ConfigFile
from agent_comm.install.launch import Launch


class Review:
    """Compares a client's config with what `launch` would install. Raises if a file cannot be read or parsed."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._files = config_files.of(launch)
        self._path, self._config = self._files[0].path, self._parsed(self._files[0])
        self._entry = _table(self._config, str(self._files[0].servers), SERVER)

    def _text(self, file: ConfigFile) -> str:
        with write.reading(file) as old:
            return write.text_of(old)

    def _parsed(self, file: ConfigFile) -> Json:
        with write.reading(file) as old:
            return edit.parsed(write.text_of(old), file)

    def _our_events(self, entries: object) -> set[str]:
        return {line.rpartition(" hook ")[2].split()[0] for _, line in edit.our_hooks(entries, self._launch.client)}

    def missing(self) -> list[str]:
        """What `install` would add now, approvals apart."""
        found, ours = [] if self._entry else ["the server"], self._our_events
        for file in self._files:
            present = _table(self._parsed(file), "hooks") if file.hooks else {}
            if events := [event for event, wanted in file.hooks.items() if ours(wanted) - ours(present.get(event))]:
                found.append(f"the hooks for {', '.join(events)}")
            if file.whole and file.path.suffix.endswith("js") and _code(self._text(file)) != _code(file.whole):
                found.append(f"this release's {file.path.name}")
            if file.items and not file.hooks and SERVER not in self._text(file):
                found.append(f"the plugin's line in {file.path.name}")
        if self._launch.client == "codex" and self._entry.get("required") is not True:
            found.append("`required = true`, without which `codex exec` has no tools")
        return found

    def can_ask(self) -> bool:
        """Whether it has the hook that waits for the person, which an older release did not write."""
        hooks = _table(self._parsed(self._files[1]), "hooks")
        return "ask" in self._our_events(hooks.get("PermissionRequest"))

    def unapproved(self) -> list[str]:
        """The mail and team tools at which the client would stop."""
        return [tool for tool in self._launch.approved if not self._approves(tool)]

    def _approves(self, tool: str) -> bool:
        """Whether the config approves a tool. Where no config can, every tool passes."""
        match self._launch.client:
            case "claude-code":
                return _claude_code_approves(_table(self._parsed(self._files[1]), "permissions"), tool)
            case "codex":
                default = self._entry.get("default_tools_approval_mode")
                return bool(_table(self._entry, "tools", tool).get("approval_mode", default) == "approve")
            case "gemini":
                return self._entry.get("trust") is True or f'"{tool}"' in self._text(self._files[1])
            case "opencode":
                return edit.opencode_rule(self._config.get("permission"), f"{SERVER}_{tool}") == "allow"
            case "copilot":
                return bool(re.search(rf"[(|]{tool}[|)]", self._text(self._files[2])))
        return True

    def server_off(self) -> str | None:
        """The setting that keeps the client from starting our server."""
        if self._entry.get("enabled") is False:
            return f"`enabled` in the {SERVER} entry of {self._path}"
        if self._launch.client == "gemini" and SERVER in _list(_table(self._config, "mcp"), "excluded"):
            return f"mcp.excluded in {self._path}"
        return None

    def hooks_off(self) -> tuple[str, str] | None:
        """Why the client would not run our hooks, and the remedy."""
        client = self._launch.client
        if client == "claude-code" and self._parsed(self._files[1]).get("disableAllHooks") is True:
            return "has all hooks turned off", f"Take disableAllHooks out of {self._files[1].path}."
        if client == "gemini" and _table(self._config, "hooksConfig").get("enabled") is False:
            return "has all hooks turned off", f"Take hooksConfig.enabled out of {self._path}."
        if client == "codex" and self._untrusted_in_codex():
            return "has not been told to trust our hooks", "Start codex, and trust them when it asks (or under /hooks)."
        return None

    def _untrusted_in_codex(self) -> bool:
        """Whether Codex has no trust on record for one of our hooks, by file, event and place. An edit is not seen."""
        file, states = self._files[1], _table(self._config, "hooks", "state")
        enabled = [key for key in states if _table(states, key).get("enabled") is not False]
        trusted = {key.partition(f"{file.path.name}:")[2] for key in enabled if _table(states, key).get("trusted_hash")}
        return any(
            codex_trust.place(event, path[0], path[-1]) not in trusted
            for event, entries in _table(self._parsed(file), "hooks").items()
            for path, _ in edit.our_hooks(entries, "codex")
        )


def _claude_code_approves(rules: Json, tool: str) -> bool:
    names = (config_files.claude_rule(tool), f"mcp__{SERVER}")

    def has(kind: str) -> bool:
        return any(fnmatch.fnmatchcase(name, str(rule)) for rule in _list(rules, kind) for name in names)

    return (has("allow") or rules.get("defaultMode") == "bypassPermissions") and not (has("ask") or has("deny"))


def _table(document: Json, *path: str) -> Json:
    """The table at the path, or an empty one if anything else is there."""
    for key in path:
        document = found if isinstance(found := document.get(key), dict) else {}
    return document


def _list(table: Json, key: str) -> list[object]:
    return found if isinstance(found := table.get(key), list) else []


def _code(script: str) -> list[str]:
    """A plugin's lines, without the one that names the interpreter, which may be any installation's."""
    return [line for line in script.splitlines() if not line.startswith("const PROGRAM")]
