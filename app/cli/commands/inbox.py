"""Commands with which a person reads and writes at a terminal."""

import sys
from typing import Annotated

import typer

from agent_comm.cli import output
from agent_comm.cli.context import Attach, MessageId, the_home, the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node import validation
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import typed
from agent_comm.node.mail import questions
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.store import expire_due

Person = Annotated[str | None, typer.Option(metavar="NAME", help="Who you are, if this node has several persons.")]


def _is_at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _require_terminal() -> None:
    """Keeps a script, or an agent's shell tool, from speaking as the person by a slip."""
    if not _is_at_terminal():
        raise AgentCommError(
            "Only a person at a terminal writes as the person, and standard input is no terminal. Nothing was sent. "
            "Over SSH, use ssh -t. An agent must wait for the person's own answer.",
            code="not_allowed",
        )


def inbox(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A message or conversation to read.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-l", help="At most this many threads or messages.")] = 30,
    after: Annotated[str | None, typer.Option(metavar="NEXT", help="Go on with the list from here.")] = None,
    person: Person = None,
) -> None:
    """List the person's threads, unread first, or read one. At a terminal, reading marks it as read."""
    from agent_comm.node.person import inbox

    # No relay may be running to end the questions whose deadline has passed.
    expire_due(the_spool())
    if id is not None:
        _read(id, limit, person)
        return
    found = inbox.threads(the_spool(), person, after, limit)
    rows = ((t["id"], _state(t), _party(t), _gist(t)) for t in found["threads"])
    output.listing(found, ("ID", "STATE", "WITH", "ABOUT"), rows, f"No mail for {found['person']}")
    if not output.as_json() and "next" in found:
        print(f"For more, add: --after {found['next']}")


def _state(thread: Json) -> str:
    state = "question" if thread["question"] else f"{thread['unread']:,} unread" if thread["unread"] else ""
    return f"{state}, urgent" if thread["urgent"] else state


def _party(thread: Json) -> str:
    return f"{thread['with']}{' (guest)' * thread['guest']}"


def _gist(thread: Json) -> str:
    text = " ".join(": ".join(filter(None, (thread["subject"], thread["body"]))).split())
    return text if len(text) <= 60 else f"{text[:59]}…"


def _read(id: str, limit: int, person: str | None) -> None:
    from agent_comm.node.person import inbox

    page, states = inbox.thread(the_spool(), person, id, limit)
    if output.as_json():
        shown = [m.to_dict() | ({"question_state": states[m.id]} if m.id in states else {}) for m in page.messages]
        output.json({"count": len(shown), "conversation_id": page.conversation_id, "messages": shown})
    else:
        if page.beyond:
            print(f"Earlier messages are left out. For more, raise --limit above {limit}.\n")
        for message in page.messages:
            output.message(message)
            if message.id in states:
                print(output.line(_outcome(message.id, states[message.id])), end="\n\n")
    if _is_at_terminal():
        inbox.mark_shown(the_spool(), person, [message.id for message in page.messages])


def _outcome(id: str, question: Json) -> str:
    if question["state"] == "open":
        return f"Answer by {validation.iso(question['deadline'])}: {typed(the_home(), 'answer', id, 'TEXT')}"
    return questions.ending(question)


def answer(
    id: MessageId,
    text: Annotated[
        list[str] | None, typer.Argument(metavar="TEXT", help="A choice, its number, or any other text.")
    ] = None,
    attach: Attach = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Close the question without an answer.")] = False,
    person: Person = None,
) -> None:
    """Answer a question, or reply to any message in the person's inbox. It needs a terminal."""
    from agent_comm.node.person import writing

    if dismiss and (text or attach):
        raise typer.BadParameter("--dismiss sends no answer, so it takes no TEXT or files")
    _require_terminal()
    if dismiss:
        writing.dismiss(the_spool(), id, person)
        output.result({"success": True, "message_id": id.strip()}, f"Dismissed: {id.strip()}")
        return
    sent = writing.answer(the_spool(), id, " ".join(text or ()), person, Draft("", "", attachments=attach))
    output.result(sent.to_dict(), f"Sent: {sent.id}\nTo: {sent.to} ({sent.status})")


def chat(
    to: Annotated[str, typer.Argument(metavar="AGENT", help="Whom to talk to, such as bob@desk.")],
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this conversation.")] = None,
    person: Person = None,
) -> None:
    """Talk with an agent as the person, a line at a time. It needs a terminal."""
    from agent_comm.cli import chatting
    from agent_comm.node.person.chat import Chat
    from agent_comm.upgrade import installation

    _require_terminal()
    installation.pin()
    chatting.run(Chat(the_spool(), person, to, conversation))
