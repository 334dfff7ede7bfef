"""What a worker remembers of each conversation, across restarts of the agent, the bridge and the machine."""

from dataclasses import asdict, dataclass, field, fields

from agent_comm.node.mail import responder
from agent_comm.node.spool.database import Spool

# Of each list in a record, only the latest entries are kept.
MAX_ENTRIES = 20
_LEFT_OUT = "[Some answers in between are left out. They went as replies to their messages.]"


@dataclass(slots=True)
class Record:
    conversation: str
    place: str = ""
    """Where its session and worktree are, as `Options.place` gives it."""
    session: str = ""
    """The agent's id for the session."""
    is_introduced: bool = False
    """Whether the session has finished a turn, and so knows where it is."""
    asker: str = ""
    """The latest message that asked something of the worker, as opposed to answering its question."""
    prompted: list[str] = field(default_factory=list)
    """The messages and instructions that the session has been given. One that comes again is a repeat."""
    is_mid_turn: bool = False
    """Whether the latest turn has yet to end. Outside a turn, it means that the turn was cut off."""
    untold: list[str] = field(default_factory=list)
    """Paragraphs that each prompt has until a turn has ended, such as that a merge has conflicts."""
    interrupted: list[str] = field(default_factory=list)
    """The messages whose turns were interrupted, and of which the model has yet to be reminded."""
    file_folders: list[str] = field(default_factory=list)
    """The folders of the mail's files, which the agent may read without asking."""
    remarks: list[str] = field(default_factory=list)
    """What the sender is still to be told about the turns, such as that a permission was denied."""

    # For a handoff
    tried: str = ""
    """The latest instruction on which work was started."""
    trigger: str = ""
    """The message that started it, until a turn ends. Only that one starts it again, so its attempts are the work's."""
    told: str = ""
    """The latest instruction on which a turn has ended."""
    taken_up_again: str = ""
    """The latest instruction whose finished work was started a second time. There is no third."""
    is_due: bool = False
    """Whether work has been started that is still to be submitted or blocked."""
    answers: list[str] = field(default_factory=list)
    failure: str = ""
    """Why the latest turn left the work unfinished, if it did."""

    # For a worktree
    has_worktree: bool = False
    head: str = ""
    """The commit that the latest bundle ends in."""
    bundle: str = ""
    """That bundle's SHA-256, by which the message that carries it is found."""

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def tell(self, text: str) -> None:
        if text not in self.untold:
            self.untold.append(text)

    def add_answer(self, text: str) -> None:
        self.answers.append(text)
        if len(self.answers) > MAX_ENTRIES:
            # The first is about the work itself, and the others about corrections.
            self.answers[1:3] = [_LEFT_OUT]

    def forget_session(self, why: str) -> None:
        """Makes the next prompt a first one, and has the sender told."""
        self.remark(f"This is a new session, which does not remember the earlier one. {why}")
        self.session, self.is_introduced, self.told = "", False, ""

    def begin_turn(self, session: str, ids: list[str], file_folders: list[str]) -> None:
        self.session, self.is_mid_turn = session, True
        self.prompted = list(dict.fromkeys([*self.prompted, *ids]))
        self.file_folders = list(dict.fromkeys([*self.file_folders, *file_folders]))

    def end_turn(self) -> None:
        self.is_mid_turn, self.is_introduced, self.untold, self.interrupted = False, True, [], []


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

    def unsettled(self) -> list[str]:
        """The conversations with work to hand in, or a worktree to remove."""
        return responder.lasting_notes(self._spool, self._prefix)
