"""Whether what a client's config holds of ours would let an agent work with nobody there. It only reads."""

import fnmatch
import re

from agent_comm.crypto.encoding import Json
from agent_comm.install import edit, targets, write
from agent_comm.install.launch import Launch
from agent_comm.install.targets import SERVER, Target


class Review:
    """`launch` has the choices of the entry that is there, with approvals on. Raises as `saving.reading` does."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._targets = targets.of(launch)

    def _text(self, target: Target) -> str:
        with write.reading(target, self._launch.client) as old:
            return write.text_of(old)

    def _parsed(self, target: Target) -> Json:
        with write.reading(target, self._launch.client) as old:
            return edit.parsed(write.text_of(old), target)

    def _entry(self) -> Json:
        return _table(self._parsed(self._targets[0]), str(self._targets[0].servers), SERVER)

    def missing(self) -> list[str]:
        """What `install` would add now, approvals apart."""
        client, found = self._launch.client, [] if self._entry() else ["the server"]
        for target in self._targets:
            present = _table(self._parsed(target), "hooks") if target.hooks else {}
            if events := [
                event
                for event, entries in target.hooks.items()
                if _our_events(entries, client) - _our_events(present.get(event), client)
            ]:
                found.append(f"the hooks for {', '.join(events)}")
            if target.whole and target.path.suffix.endswith("js") and _code(self._text(target)) != _code(target.whole):
                found.append(f"this release's {target.path.name}")
            if target.items and not target.hooks and SERVER not in self._text(target):
                found.append(f"the plugin's line in {target.path.name}")
        if client == "codex" and self._entry().get("required") is not True:
            found.append("`required = true`, without which `codex exec` has no tools")
        return found

    def unapproved(self) -> list[str]:
        """The mail and team tools at which the client would stop."""
        if self._launch.client not in targets.APPROVING:
            return []
        approves = {
            "claude-code": self._claude_code_approves,
            "codex": self._codex_approves,
            "gemini": self._gemini_approves,
            "opencode": self._opencode_approves,
            "copilot": self._copilot_approves,
        }[self._launch.client]
        return [tool for tool in self._launch.approved if not approves(tool)]

    def _claude_code_approves(self, tool: str) -> bool:
        rules = _table(self._parsed(self._targets[1]), "permissions")
        names = (targets.claude_rule(tool), f"mcp__{SERVER}")

        def has(kind: str) -> bool:
            return any(fnmatch.fnmatchcase(name, str(rule)) for rule in _list(rules, kind) for name in names)

        return (has("allow") or rules.get("defaultMode") == "bypassPermissions") and not (has("ask") or has("deny"))

    def _codex_approves(self, tool: str) -> bool:
        entry = self._entry()
        mode = _table(entry, "tools", tool).get("approval_mode", entry.get("default_tools_approval_mode"))
        return bool(mode == "approve")

    def _gemini_approves(self, tool: str) -> bool:
        return self._entry().get("trust") is True or f'"{tool}"' in self._text(self._targets[1])

    def _opencode_approves(self, tool: str) -> bool:
        return edit.opencode_rule(self._parsed(self._targets[0]).get("permission"), f"{SERVER}_{tool}") == "allow"

    def _copilot_approves(self, tool: str) -> bool:
        return re.search(rf"[(|]{tool}[|)]", self._text(self._targets[2])) is not None

    def server_off(self) -> str | None:
        """The setting that keeps the client from starting our server."""
        config = self._parsed(self._targets[0])
        if self._entry().get("enabled") is False:
            return f"`enabled` in the {SERVER} entry of {self._targets[0].path}"
        if self._launch.client == "gemini" and SERVER in _list(_table(config, "mcp"), "excluded"):
            return f"mcp.excluded in {self._targets[0].path}"
        return None

    def hooks_off(self) -> tuple[str, str] | None:
        """Why the client would not run our hooks, and the remedy."""
        client = self._launch.client
        if client == "claude-code" and self._parsed(self._targets[1]).get("disableAllHooks") is True:
            return "has all hooks turned off", f"Take disableAllHooks out of {self._targets[1].path}."
        if client == "gemini" and _table(self._parsed(self._targets[0]), "hooksConfig").get("enabled") is False:
            return "has all hooks turned off", f"Take hooksConfig.enabled out of {self._targets[0].path}."
        if client == "codex" and self._untrusted_in_codex():
            return "has not been told to trust our hooks", "Start codex, and trust them when it asks (or under /hooks)."
        return None

    def _untrusted_in_codex(self) -> bool:
        """Codex records trust by a hook's file, event and place. A hook that has changed in its place is not seen."""
        config, hooks = self._targets
        states = _table(self._parsed(config), "hooks", "state")
        trusted = {
            key.partition(f"{hooks.path.name}:")[2]
            for key in states
            if _table(states, key).get("trusted_hash") and _table(states, key).get("enabled") is not False
        }
        return any(
            f"{re.sub('(?<=.)(?=[A-Z])', '_', event).lower()}:{path[0]}:{path[-1]}" not in trusted
            for event, entries in _table(self._parsed(hooks), "hooks").items()
            for path, _ in edit.our_hooks(entries, "codex")
        )


def _table(document: Json, *path: str) -> Json:
    """Empty where the path leads to anything but a table."""
    for key in path:
        document = found if isinstance(found := document.get(key), dict) else {}
    return document


def _list(table: Json, key: str) -> list[object]:
    return found if isinstance(found := table.get(key), list) else []


def _our_events(entries: object, client: str) -> set[str]:
    return {command.rpartition(" hook ")[2].split()[0] for _, command in edit.our_hooks(entries, client)}


def _code(script: str) -> list[str]:
    """Without the line that names the interpreter, which may be any installation's."""
    return [line for line in script.splitlines() if not line.startswith("const PROGRAM")]
