"""One agent's folder of message files, in agentspool's layout.

    inbox/  processing/  processed/  quarantine/     one MessageV2 in each ID.json
    .state/ID.json                                   what a folder cannot say: attempts, the lease, the TTL

Where a file lies is the truth about its status, so other programs may add and move files.
"""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote as escaped

from agent_comm.node import fields, files, validation
from agent_comm.node.errors import AgentCommError, InvalidInput, LimitExceeded
from agent_comm.node.mail import message_v2, messages
from agent_comm.node.mail.delivery import Delivery, Status
from agent_comm.node.mail.messages import Message
from agent_comm.node.settings import Settings

ROOT = "inboxes"
PLACES: dict[Status, str] = {
    "queued": "inbox",
    "leased": "processing",
    "acked": "processed",
    "failed": "quarantine",
    "expired": "quarantine",
}
FOLDERS = tuple(dict.fromkeys(PLACES.values()))

_STATE = ".state"
_STATE_TIMES = ("lease_until", "available_at", "expires_at", "created_at", "updated_at")
_STATE_FIELDS = ("status", "attempt", "max_attempts", "last_error", *_STATE_TIMES)
# An empty file that is younger than this may be one that a shell has only just opened.
_WRITING_SECONDS = 2.0


def file_name(id: str) -> str:
    """The file name for a message id, which is anyone's text and must not become a path."""
    name = escaped(id, safe="")
    return f"{hashlib.sha256(id.encode()).hexdigest() if len(name) > 200 or name[0] == '.' else name}.json"


def copy_new(source: Path, target: Path) -> int:
    """Copies the message files that the target has in none of that agent's folders, and counts them."""
    copied = 0
    for path in sorted(source.glob("*/*/*.json")):
        agent = target / path.parent.parent.name
        if path.parent.name in FOLDERS and not any((agent / folder / path.name).exists() for folder in FOLDERS):
            target.mkdir(mode=0o700, exist_ok=True)
            (agent / path.parent.name).mkdir(parents=True, exist_ok=True)
            files.replace(agent / path.parent.name / path.name, path.read_bytes())
            copied += 1
    return copied


@dataclass(slots=True)
class MessageFile:
    path: Path
    message: Message
    delivery: Delivery
    depth: int = 0


class Maildir:
    """One agent's folder. Use it only while the spool's write lock is held."""

    def __init__(self, path: Path, settings: Settings, now: float) -> None:
        self.path = path
        self._settings = settings
        self._now = now

    def add(self, message: Message, depth: int) -> None:
        path = self._made("inbox") / file_name(message.id)
        self._write_state(MessageFile(path, message, self._fresh("queued", message, self._now), depth))
        files.replace(path, json.dumps(message_v2.write(message), indent=2, ensure_ascii=False).encode() + b"\n")

    def find(self, id: str) -> MessageFile | None:
        for folder in reversed(FOLDERS):
            path = self.path / folder / file_name(id)
            with contextlib.suppress(AgentCommError, FileNotFoundError):
                entry = self._load(path)
                if folder != "quarantine" or entry.delivery.status != "queued":
                    return self._up_to_date(entry)
        return None

    def waiting(self) -> list[MessageFile]:
        """The files that a poll would lease, in order. Leases and TTLs that have run out end first."""
        found = [entry for folder in ("inbox", "processing") for entry in self._scan(folder)]
        queued = [entry for entry in map(self._up_to_date, found) if entry.delivery.status == "queued"]
        ready = [entry for entry in queued if (entry.delivery.available_at or 0) <= self._now]
        return sorted(ready, key=lambda e: (-messages.priority_rank(e.message.priority), e.delivery.created_at, e.path))

    def conversation(self, id: str) -> list[MessageFile]:
        found = []
        for path in (path for folder in FOLDERS for path in (self.path / folder).glob("*.json")):
            with contextlib.suppress(AgentCommError, OSError):
                found.append(self._load(path))
        return [file for file in found if file.message.conversation_id == id]

    def last_read(self, conversation: str, among: int) -> list[MessageFile]:
        """A conversation's files among the newest that the agent has been handed, newest first."""
        paths = [path for folder in ("processing", "processed") for path in (self.path / folder).glob("*.json")]
        found = []
        for path in sorted(paths, key=os.path.getmtime, reverse=True)[:among]:
            with contextlib.suppress(AgentCommError, OSError):
                found.append(self._load(path))
        found.sort(key=lambda file: (file.delivery.created_at, file.depth), reverse=True)
        return [file for file in found if file.message.conversation_id == conversation]

    def _scan(self, folder: str) -> list[MessageFile]:
        entries = []
        for path in sorted((self.path / folder).glob("*.[jJ][sS][oO][nN]")):
            try:
                facts = path.stat()
                if path.name.startswith(".") or not path.is_file():
                    continue
                if facts.st_size or abs(self._now - facts.st_mtime) > _WRITING_SECONDS:
                    entries.append(self._claim(self._load(path)))
            except FileNotFoundError:
                continue
            except (AgentCommError, PermissionError) as error:
                self._quarantine(path, str(error))
        return entries

    def _claim(self, entry: MessageFile) -> MessageFile:
        """Gives a file that another program put here its usual name and its state."""
        name = file_name(entry.message.id)
        others = [path for folder in FOLDERS[:3] if (path := self.path / folder / name).exists()]
        if entry.path.parent.name == "inbox" and any(not path.samefile(entry.path) for path in others):
            raise InvalidInput(f"This agent already has a message with the id {entry.message.id}. Give it a new one.")
        if entry.path.name != name or not (self.path / _STATE / name).exists():
            self.save(entry)
        return entry

    def _up_to_date(self, entry: MessageFile) -> MessageFile:
        if entry.delivery.tick(self._now):
            self.save(entry)
        return entry

    def save(self, entry: MessageFile) -> None:
        d = entry.delivery
        d.updated_at = self._now
        self._write_state(entry)
        target = self._made(PLACES[d.status]) / file_name(entry.message.id)
        if PLACES[d.status] == "quarantine":
            _explain(target, f"The message {d.status}. {d.last_error or ''}")
        elif entry.path.parent.name == "quarantine":
            files.remove(_reason_file(entry.path))
        files.move(entry.path, target)
        entry.path = target
        files.sync_folder(target.parent)

    def _quarantine(self, path: Path, reason: str) -> None:
        target = self._made("quarantine") / path.name
        if target.exists():
            target = target.with_stem(f"{path.stem[:200]}.{os.urandom(4).hex()}")
        _explain(target, reason)
        files.move(path, target)

    def _made(self, folder: str) -> Path:
        for name in (*FOLDERS, _STATE):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        return self.path / folder

    def _load(self, path: Path) -> MessageFile:
        facts, limit = path.stat(), self._settings.limits.request_bytes
        if facts.st_size > limit:
            raise LimitExceeded(f"The file is more than {limit:,} bytes.", "request_bytes", "Send less")
        document = message_v2.parse(files.read_bytes(path), "The file")
        stand_ins = {"id": path.stem, "to": self.path.name, "timestamp": validation.iso(facts.st_mtime)}
        given = {key: value for key, value in document.items() if key not in stand_ins or fields.unless_filler(value)}
        message = message_v2.read(stand_ins | message_v2.with_stray_text(given) | {"attempt": 0, "notice": False})
        place = path.parent.name
        status: Status = "leased" if place == "processing" else "acked" if place == "processed" else "queued"
        entry = MessageFile(path, message, self._fresh(status, message, facts.st_mtime))
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            state = json.loads(files.read_bytes(self.path / _STATE / file_name(message.id)))
            entry.depth = state["depth"]
            # A file that was moved by hand starts afresh where it lies.
            if PLACES[state["status"]] == place:
                for key in _STATE_FIELDS:
                    setattr(entry.delivery, key, state[key])
        return entry

    def _fresh(self, status: Status, message: Message, created_at: float) -> Delivery:
        """A new delivery. Its TTL counts from now, since a file's own times may be another machine's."""
        hours = message.ttl_hours if message.ttl_hours > 0 else self._settings.ttl_hours
        lease_until = self._now + self._settings.lease_seconds if status == "leased" else None
        return Delivery(
            *(0, 0, "", "", self.path.name),
            status=status,
            attempt=int(status != "queued"),
            max_attempts=self._settings.max_attempts,
            lease_until=lease_until,
            available_at=None,
            expires_at=self._now + hours * 3600,
            generation=0,
            revision=0,
            noticed=False,
            last_error=None,
            created_at=created_at,
            updated_at=self._now,
        )

    def _write_state(self, entry: MessageFile) -> None:
        state = {key: getattr(entry.delivery, key) for key in _STATE_FIELDS} | {"depth": entry.depth}
        files.replace(self._made(_STATE) / file_name(entry.message.id), json.dumps(state).encode())


def _reason_file(path: Path) -> Path:
    return path.with_name(f"{path.name[:210]}.reason.txt")


def _explain(path: Path, reason: str) -> None:
    files.replace(_reason_file(path), f"{reason.strip()}\n".encode(errors="backslashreplace"))
