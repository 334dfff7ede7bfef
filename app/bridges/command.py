"""`bridge --exec`: the body on stdin, the other fields in variables, and stdout and a folder are the reply."""

import json
import logging
import os
import shlex
from pathlib import Path

from agent_comm.bridges import subprocesses
from agent_comm.bridges.subprocesses import Variables
from agent_comm.bridges.target import Failed, Target, Unretryable, received_folder
from agent_comm.crypto.encoding import dumps
from agent_comm.node import files
from agent_comm.node.errors import InvalidInput, quote
from agent_comm.node.mail.messages import Message
from agent_comm.node.mail.responder import Reply
from agent_comm.node.spool.database import Spool

log = logging.getLogger(__name__)

_SHELL_WORDS = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1")
# Windows allows a variable 32,767 characters, and Linux 128 KiB.
_MAX_VARIABLE_CHARACTERS = 30_000
# On Windows, Python would otherwise read and print the mail in a code page such as cp1252.
_DEFAULT_VARIABLES = {"PYTHONIOENCODING": "utf-8"} if os.name == "nt" else {}


def split(line: str, flag: str = "--exec", example: str = "'python bot.py'") -> list[str]:
    """Splits a flag's value into words, by a shell's rules for quotes. On Windows a backslash is part of a path."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if os.name == "nt" else "\\"
    try:
        words = list(lexer)
    except ValueError as error:
        raise InvalidInput(f"Cannot split {quote(line)} into words: {str(error).lower()}. Mend its quotes.") from None
    if not words or not words[0]:
        raise InvalidInput(f"{flag} is empty. Give a command, such as {flag} {example}.")
    for word in words:
        if word in _SHELL_WORDS and f" {word} " in f"{line} ":
            remedy = f"Put the line in a script, or write {flag} 'sh -c \"...\"'."
            raise InvalidInput(f"{flag} uses no shell, so {quote(word)} would be a plain argument. {remedy}")
    return words


class Command(Target):
    keeps_conversations = False

    def __init__(self, spool: Spool, agent: str, line: str, variables: Variables) -> None:
        self._words = split(line)
        self._max_bytes = spool.settings.limits.request_bytes
        own = {"HOME": str(spool.home.path), "DB_PATH": str(spool.home.spool), "AGENT": agent}
        self._environment = {**_DEFAULT_VARIABLES, **os.environ, **_prefixed(own), **variables}
        self.description = f"the command {self._words[0]}"

    def _program(self) -> str:
        return subprocesses.locate(self._words[0], self._environment, "Give --exec the path of an executable file.")

    def check_setup(self) -> None:
        self._program()

    async def answer(self, message: Message, folder: Path) -> Reply | None:
        with subprocesses.private_file("message.json", _document(message)) as path:
            paths = {"MESSAGE_FILE": str(path), "REPLY_DIR": str(folder)}
            environment = self._environment | _prefixed(_fields(message) | paths)
            arguments = [self._program(), *self._words[1:]]
            done = await subprocesses.run(arguments, message.body.encode(), environment, self._max_bytes)
        if done.stderr.strip():
            log.info("stderr for %s: %s", message.id, done.stderr.strip())
        if done.status:
            raise Failed(done.failure("The command"))
        try:
            text = files.decode(done.stdout)
        except UnicodeDecodeError as error:
            cause = f"The command's output is not UTF-8 or UTF-16 text (byte {error.start})."
            raise Unretryable(f"{cause} Make it print UTF-8.") from None
        if not text.strip():
            return None
        return Reply(text[:-1].removesuffix("\r") if text.endswith("\n") else text)


def _document(message: Message) -> str:
    """The message as JSON. On Windows that is ASCII, which reads the same in whichever code page a program assumes."""
    return json.dumps(message.to_dict()) if os.name == "nt" else dumps(message.to_dict())


def _fields(message: Message) -> dict[str, str]:
    payload = dumps(message.payload_data) if message.payload_type else ""
    names = "\n".join(file.name for file in message.attachments)
    return {
        "MESSAGE_ID": message.id,
        "FROM": message.from_agent,
        "TO": message.to_agent,
        "SUBJECT": (message.subject or "")[:_MAX_VARIABLE_CHARACTERS],
        "PRIORITY": message.priority,
        "TIMESTAMP": message.timestamp,
        "CONVERSATION_ID": message.conversation_id,
        "REPLY_TO": message.reply_to or "",
        "PAYLOAD_TYPE": message.payload_type or "",
        "PAYLOAD_DATA": payload if len(payload) <= _MAX_VARIABLE_CHARACTERS else "",
        "FILES_DIR": str(received_folder(message) or ""),
        "FILES": names if len(names) <= _MAX_VARIABLE_CHARACTERS else "",
        "ATTEMPT": str(message.attempt),
        "GUEST": "1" if message.guest else "",
        "FROM_PERSON": "1" if message.from_person else "",
        "CHOICES": "\n".join(message.choices),
    }


def _prefixed(fields: Variables) -> dict[str, str]:
    """The fields as AGENT_COMM_ variables. No variable can hold a NUL, so that is replaced."""
    return {f"AGENT_COMM_{name}": value.replace("\0", "\ufffd") for name, value in fields.items()}
