"""The terminal's side of `chat`: reading typed lines while mail is printed as it comes."""

import contextlib
import os
import queue
import sys
import threading

from agent_comm.cli import output
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail.messages import Message
from agent_comm.node.person.chat import Chat

_LOOK_SECONDS = 0.2
# Lines that follow each other this closely were pasted, and make one message.
_PASTE_SECONDS = 0.05
# A Linux terminal drops the rest of a longer line without a sign.
_MAX_LINE_BYTES = 4095


def run(chat: Chat) -> None:
    """Chats until the end of input."""
    typed: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read_lines, args=(typed,), daemon=True).start()
    end_of_input = "Ctrl-Z, Enter" if os.name == "nt" else "Ctrl-D"
    _say(f"Chatting with {chat.address}. Each line is sent as you. To leave: {end_of_input}")
    output.warn(chat.warning)
    while True:
        _show_news(chat)
        lines = _next_lines(typed)
        if any(line.strip() for line in lines):
            _send(chat, lines)
        if b"" in lines:
            return


def _read_lines(typed: "queue.Queue[bytes]") -> None:
    """Puts each line into the queue, and at the end an empty one."""
    # Unbuffered, since Python aborts at its exit if a thread is waiting on the buffer of stdin.
    with contextlib.suppress(OSError), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as terminal:
        for line in terminal:
            typed.put(line)
    typed.put(b"")


def _next_lines(typed: "queue.Queue[bytes]") -> list[bytes]:
    lines: list[bytes] = []
    with contextlib.suppress(queue.Empty):
        while b"" not in lines:
            lines.append(typed.get(timeout=_PASTE_SECONDS if lines else _LOOK_SECONDS))
    return lines


def _show_news(chat: Chat) -> None:
    if why := chat.closed_question():
        _say(why)
    for message in chat.news():
        if message.choices and not chat.is_asking:
            _drop_unfinished_line()
        _show(message)
        chat.shown(message)
        if message.choices:
            _say(f"Your next line answers {message.id}, above: {' | '.join(message.choices)}")


def _drop_unfinished_line() -> None:
    """Discards what has been typed since the last Enter, which was not meant for the question that comes now."""
    if sys.platform != "win32":
        import termios

        with contextlib.suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _show(message: Message) -> None:
    if output.as_json():
        output.json(message.to_dict())
    else:
        output.frame(message)


def _send(chat: Chat, lines: list[bytes]) -> None:
    try:
        if any(len(line) > _MAX_LINE_BYTES for line in lines):
            raise InvalidInput("The terminal has cut that line, so it was not sent. Use shorter lines, or the page.")
        text = b"".join(lines).decode(sys.stdin.encoding, "surrogateescape").replace("\r\n", "\n").strip("\n")
        sent = chat.say(text)
    except AgentCommError as error:
        _say(f"Not sent: {error.message}")
        return
    if output.as_json():
        output.json(sent.to_dict())
    else:
        output.warn(sent.warning)


def _say(text: str) -> None:
    print(output.line(text), file=sys.stderr, flush=True)
