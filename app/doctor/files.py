"""Checks of the files that came with mail, and of the transfers in which files and long mail cross."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, count, first_few, ok, warning
from agent_comm.node.agents.directory import Directory
from agent_comm.node.home import typed
from agent_comm.node.monitor import file_usage, store
from agent_comm.node.settings import MIB
from agent_comm.node.spool.database import SpoolReader

_IDS_SHOWN = 3


def stored(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        usage = file_usage.read(db)
    yield ok(
        f"Mail has {count(usage.files, 'file')} ({usage.file_bytes / MIB:,.1f} MiB), "
        f"and transfers under way take {usage.transfer_bytes / MIB:,.1f} MiB."
    )
    if ids := list(file_usage.incomplete(spool)):
        message = f"Files of {count(len(ids), 'message')} are missing or changed: {first_few(ids, _IDS_SHOWN)}."
        save = typed(spool.home, "save", "ID", "AGENT", "--to", "DIR")
        remedy = f"Have them sent anew. To work on a message's files, copy them out: {save}"
        yield warning("files_missing", message, remedy)


def transfers(spool: SpoolReader) -> Iterator[Finding]:
    found = []
    with spool.read() as db:
        name = Directory(db).node_name
        for destination, error, number, id in db.rows(store.HELD_UP_OUTGOING):
            message = f"{_held_up(number, f'to {name(destination)}')} {error}"
            remedy = f"It is tried again until its TTL ends. See: {typed(db.home, 'status', id)}"
            found.append(warning("transfer_held_up", message, remedy))
        for origin, destination, error, number in db.rows(store.HELD_UP_INCOMING):
            way = f"from {name(origin)}" + (f" for {name(destination)}" if destination else "")
            remedy = "It goes on by itself once this node can store it."
            found.append(warning("transfer_not_stored", f"{_held_up(number, way)} {error}", remedy))
    yield from found


def _held_up(number: int, way: str) -> str:
    return f"{count(number, 'transfer')} {way} {'is' if number == 1 else 'are'} held up."
