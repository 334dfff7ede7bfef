"""A message's files in the spool's keeping: staging them for a send, finding them, and removing those of ended mail."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef
from agent_comm.node.attachments import copying, folders
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.attachments.sandbox import Sandbox
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import messages, privacy, queries
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.messages import Draft
from agent_comm.node.progress import Progress, no_progress
from agent_comm.node.spool.database import Spool


@contextlib.contextmanager
def staged(
    spool: Spool, drafts: Sequence[Draft], sandbox: Sandbox | None = None, progress: Progress = no_progress
) -> Iterator[list[Draft]]:
    """The drafts with their attachments copied into the home. Send them inside the block: it keeps nothing else."""
    with contextlib.ExitStack() as stack:
        ready = list(drafts)
        for index, draft in enumerate(drafts):
            if draft.attachments:
                copy = copying.stage(spool.home, spool.settings.limits, draft.attachments, sandbox, progress)
                ready[index] = replace(draft, attachments=None, files=stack.enter_context(copy))
        try:
            yield ready
        except BaseException:
            with contextlib.suppress(AgentCommError):
                remove_unused(spool, [draft.files.seq for draft in ready if draft.files and draft.files.seq])
            raise


def sandbox(spool: Spool, folder: str, agent: str | None, conversation: str | None = None) -> Sandbox:
    """The sandbox of a tool in a window's folder. One that acts only as `agent` may pass on only that agent's files.

    With a `conversation`, it may pass on only the files of that one.
    """

    def may_read(seq: int) -> bool:
        with spool.read() as db:
            if not queries.has_text(db, seq) or privacy.is_withheld(db, seq, agent):
                return False
            header = queries.header_by_seq(db, seq)
            if conversation not in (None, header["conversation_id"]):
                return False
            deliveries = queries.deliveries(db, header["id"])
            return agent is None or _concerns(deliveries, AgentRef(LOCAL, registry.local_name(db, agent)))

    return Sandbox(spool.home, spool.settings, folder, may_read)


def _concerns(deliveries: list[Delivery], viewer: AgentRef) -> bool:
    return any((d.origin, d.sender) == viewer or d.is_for(*viewer) for d in deliveries)


def of_message(spool: Spool, id: str, agent: privacy.Reader = None) -> list[Attachment]:
    """A message's files, or the reason why it has none. If a local agent reads, it must be from or to that one."""
    id = messages.checked_id(id)
    with spool.read() as db:
        viewer = None if agent in (None, privacy.OWNER) else AgentRef(LOCAL, registry.local_name(db, agent))
        deliveries = queries.deliveries(db, id)
        if not deliveries or (viewer is None and privacy.is_withheld(db, deliveries[0].message, agent)):
            raise messages.unknown_message(id)
        if viewer and not _concerns(deliveries, viewer):
            raise AgentCommError(f"The message {quote(id)} is neither from nor to {viewer.agent}.", code="wrong_agent")
        seq = deliveries[0].message
        if text := queries.manifest(db, seq):
            return queries.attachments(db, seq, text)
        why = "A clean-up has removed its text and any files" if not queries.has_text(db, seq) else "None was sent"
    raise AgentCommError(f"The message {quote(id)} has no files. {why}.", code="no_attachments")


def remove_unused(spool: Spool, seqs: Sequence[int]) -> None:
    """Removes the folders of those `seq`s whose message has been cleaned, or was never stored."""
    with spool.read() as db:
        unused = [seq for seq in seqs if not queries.has_text(db, seq)]
    # A backup that begins after this look has none of these messages. One that has begun sweeps when it ends.
    if unused and folders.is_pinned(spool.home):
        return
    for seq in unused:
        aside = folders.temporary(spool.home)
        # A folder is put in place before its message's commit, so only the write lock makes the answer certain.
        with spool.write() as tx, contextlib.suppress(OSError):
            if not queries.has_text(tx, seq):
                os.rename(folders.of_message(spool.home, seq), aside)
        folders.remove(aside)


def sweep(spool: Spool) -> None:
    """Removes every folder that no message needs."""
    with folders.storage_errors():
        remove_unused(spool, folders.stored(spool.home))
        folders.remove_abandoned(spool.home, time.time())
