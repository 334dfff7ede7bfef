"""What a worker remembers of each conversation, across restarts of the agent, the bridge and the machine."""

from dataclasses import asdict, dataclass, field, fields

from agent_comm.node.mail import responder
from agent_comm.node.spool.database import Spool

# Of each list in a record, only the latest entries are kept.
MAX_ENTRIES = 20


@dataclass(slots=True)
class Record:
    conversation: str
    session: str = ""
    """The agent's id for the session."""
    is_introduced: bool = False
    """Whether the session has finished a turn, and so knows where it is."""
    asker: str = ""
    """The latest message that asked something of the worker, as opposed to answering its question."""
    prompted: str = ""
    """The message of the latest prompt."""
    is_mid_turn: bool = False
    """Whether that prompt's turn has yet to end. Outside a turn, it means that the turn was cut off."""
    interrupted: list[str] = field(default_factory=list)
    """The messages whose turns gave way to urgent mail, and of which the model has yet to be reminded."""
    file_folders: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What the sender is still to be told about the turns, such as that a permission was denied."""

    # For a handoff
    tried: str = ""
    """The latest instruction on which work was started."""
    trigger: str = ""
    """The notice that started it. Only that one starts it again, so that its attempts are the work's."""
    told: str = ""
    """The latest instruction on which a turn has ended."""
    is_due: bool = False
    """Whether work has been started that is still to be submitted or blocked."""
    answers: list[str] = field(default_factory=list)
    failure: str = ""

    # For a worktree
    has_worktree: bool = False
    head: str = ""
    """The commit that the latest bundle ends in."""
    bundle: str = ""
    """That bundle's SHA-256, by which the message that carries it is found."""

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)


class Records:
    def __init__(self, spool: Spool, agent: str) -> None:
        self._spool = spool
        self._prefix = f"worker:{agent}:"

    def load(self, conversation: str) -> Record:
        note = responder.load_note(self._spool, self._prefix + conversation)
        # A later release may have stored more.
        known = {each.name: note[each.name] for each in fields(Record) if each.name in note}
        return Record(**known) if known else Record(conversation)

    def save(self, record: Record) -> None:
        note = {
            name: value[-MAX_ENTRIES:] if isinstance(value, list) else value for name, value in asdict(record).items()
        }
        lasting = record.is_due or record.has_worktree
        responder.save_note(self._spool, self._prefix + record.conversation, note, lasting=lasting)

    def unfinished(self) -> list[str]:
        """The conversations with work to hand in, or a worktree to remove."""
        return responder.lasting_notes(self._spool, self._prefix)
