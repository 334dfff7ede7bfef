"""What agents do with a space's notes. The results are those that the tools and `--json` give."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import shell_line
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool
from agent_comm.node.team import (
    commands,
    context,
    events,
    note_state,
    note_sync,
    permissions,
    posts,
    presence,
    screening,
    store,
)
from agent_comm.node.team.note_state import MAX_BASES, Edit, Note
from agent_comm.node.team.space_state import Space
from agent_comm.node.team.store import Log

WAIT_SECONDS = 3.0


def listing(spool: Spool, space: str, agent: str | None = None, *, texts: bool = False) -> Json:
    """The notes by name, as `read` gives them but without their `texts`, and the names under which text is unsaved."""
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        log = posts.joined_space(directory, space, viewer)
        own = {edit.name: edit for edit in store.edits_of(db, log.id, viewer)}
        known = {name: Note(name) for name in own} | {note.name: note for note in store.notes(db, log.id)}
        shown = (_shown(directory, known[name], viewer, own.get(name)) for name in sorted(known))
        found = [{key: value for key, value in note.items() if texts or key != "text"} for note in shown if note]
        unsaved = sorted(name for name, edit in own.items() if edit.refusal and edit.text)
        result = {"space": posts.title(directory, log, viewer), "count": len(found), "notes": found}
        return result | ({"unsaved": unsaved} if unsaved else {})


def read(spool: Spool, space: str, note: str, agent: str | None = None, *, unsaved: bool = False) -> Json:
    """A note's text and version. With `unsaved`, the agent's text that was refused, even if it is no member now."""
    name = note_state.checked_name(note)
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        if validation.flag(unsaved, "unsaved"):
            return _unsaved(directory, space, name, viewer)
        log = posts.joined_space(directory, space, viewer)
        if not (shown := _shown(directory, store.note(db, log.id, name), viewer, _own_edit(db, log, name, viewer))):
            raise _unknown(db, log, name)
        return {"space": posts.title(directory, log, viewer), **shown}


def _unsaved(directory: Directory, space: str, name: str, viewer: str | None) -> Json:
    for log in reversed(store.spaces_named(directory.db, names.canonical(posts.split_address(space)[0]), or_id=True)):
        if (edit := _own_edit(directory.db, log, name, viewer)) and edit.refusal and edit.text:
            return {"space": f"#{log.state.name}", "note": name, "reason": edit.refusal, "text": edit.text}
    cause = f"{viewer} has no unsaved text for the note {name}." if viewer else "Name the agent whose text it was."
    raise AgentCommError(f"{cause} See: agent-comm space note list", code="unknown_note")


def _own_edit(db: Snapshot, log: Log[Space], name: str, agent: str | None) -> Edit | None:
    return next((edit for edit in store.edits_of(db, log.id, agent) if edit.name == name), None)


def _shown(directory: Directory, note: Note, viewer: str | None, own: Edit | None) -> Json | None:
    """A note as an agent reads it, or None if there is none. Its own pending text counts, so it can edit that again."""
    is_pending = own is not None and own.refusal is None
    by, text = (own.by, own.text) if own and is_pending else (note.by, note.text)
    if text is None:
        return None
    shown = {"note": note.name, "version": _version(note), "by": directory.full_address(*by)}
    shown |= {"time": None if is_pending else note.time, "characters": len(text), "pending": is_pending}
    shown |= {"guest": True} if by.node != LOCAL and permissions.is_guest(directory, by.node) else {}
    return shown | ({"withheld": True} if viewer and screening.denies(directory, viewer, by) else {"text": text})


def _version(note: Note) -> int:
    """The version that an agent edits. That of a deleted note is 0, as if it had never been."""
    return 0 if note.text is None else note.version


def _unknown(db: Snapshot, log: Log[Space], name: str) -> AgentCommError:
    hint = names.suggest(name, ((known, known) for (known,) in db.rows(store.NOTE_NAMES, log.id)))
    see = shell_line("agent-comm", "space", "note", "list", log.state.name)
    return AgentCommError(f"#{log.state.name} has no note {name}.{hint} See: {see}", code="unknown_note")


def write(spool: Spool, space: str, note: str, agent: str, text: str | None = None, version: int | None = None) -> Json:
    """Replaces the text of the `version` that the agent has read. A new note needs none."""
    return _edit(spool, space, note, agent, note_state.checked_text(text), version)


def delete(spool: Spool, space: str, note: str, agent: str, version: int | None = None) -> Json:
    return _edit(spool, space, note, agent, None, version)


def _edit(spool: Spool, space: str, note: str, agent: str, text: str | None, version: int | None) -> Json:
    name, version = note_state.checked_name(note), validation.integer(0 if version is None else version, "The version")
    with spool.write() as tx:
        me, directory = commands.actor(tx, agent), Directory(tx)
        log = posts.writable_space(directory, space, me)
        permissions.check_notes_home(directory, log)
        edit = _following(directory, log, Edit(name, me, events.new_id("ed"), (), text), version)
        note_sync.check(directory, log, edit)
        context.before_change(tx, log.id)
        note_sync.submit(tx, log, edit)
        presence.record_activity(tx, log, me.agent)
        may_answer = (
            log.leader != LOCAL and directory.relay_running and directory.may_be_online(directory.peers[log.leader])
        )
        result = _result(directory, log, edit, version)
    if not may_answer:
        return result

    def answer() -> Json | None:
        with spool.read() as db:
            found = _result(Directory(db), log, edit, version)
            return None if found["pending"] else found

    with spool.doorbell(doorbell.inbox(me.agent)) as bell:
        return bell.until(answer, WAIT_SECONDS) or result


def _following(directory: Directory, log: Log[Space], edit: Edit, version: int) -> Edit:
    """The edit with its bases. Raises unless `version` is the latest that this node knows of."""
    note, own = store.note(directory.db, log.id, edit.name), _own_edit(directory.db, log, edit.name, edit.by.agent)
    if edit.text is None and not _shown(directory, note, None, own):
        raise _unknown(directory.db, log, edit.name)
    if version != _version(note):
        remedy = "Read it, merge, and give that version." if _version(note) else "To make it, give no version."
        raise AgentCommError(f"{note_sync.conflict(directory, note)} {remedy}", code="stale_version")
    replaced = (*own.bases, own.id)[1 - MAX_BASES :] if own and own.refusal is None else ()
    return Edit(edit.name, edit.by, edit.id, tuple(dict.fromkeys((note.edit, *replaced))), edit.text)


def _result(directory: Directory, log: Log[Space], edit: Edit, base: int) -> Json:
    """The outcome so far of an edit of the version `base`. Raises if it has lost."""
    db, agent = directory.db, edit.by.agent
    note, own = store.note(db, log.id, edit.name), _own_edit(db, log, edit.name, agent)
    if own and own.refusal:
        kept = " Your text is in the notice that says so." * bool(own.text)
        code = "not_allowed" if note.edit in own.bases else "stale_version"
        raise AgentCommError(f"Not saved. {own.refusal}{kept}", code=code)
    # Another's edit may have followed already, and the agent must not be given the version of a text it has not read.
    taken = note.writers[directory.id].version if note.has_taken(edit, directory.id) else base + 1
    about: Json = {"space": posts.title(directory, log, agent), "note": edit.name}
    about |= {"version": _version(note) if own else 0 if edit.text is None else taken}
    return commands.result(db, log, agent, _older_members(directory, log), **about) | {"pending": own is not None}


def _older_members(directory: Directory, log: Log[Space]) -> list[str]:
    old = permissions.without_context(directory, (ref.node for ref in log.state.members))
    return [f"An older agent-comm shows no notes. Upgrade {old}, which then gets them."] if old else []
