"""Signals: a token with which something that is no agent can tell one address something, and do nothing else."""

from dataclasses import dataclass, replace
from urllib.parse import parse_qsl

from agent_comm.crypto.encoding import Json
from agent_comm.node import advice, fields, files, validation
from agent_comm.node.agents import absence, registry, tokens
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.agents.store import SIGNAL_MARK
from agent_comm.node.errors import AgentCommError, InvalidInput, LimitExceeded, quote
from agent_comm.node.mail import message_v2, store
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.send import Sent, Submission
from agent_comm.node.spool.database import Snapshot, Spool

# What a signal may say, under the names that webhooks and home automation use
_FIELDS = {
    **dict.fromkeys(("body", "text", "message"), "body"),
    **dict.fromkeys(("subject", "title"), "subject"),
    **dict.fromkeys(("key", "idempotency_key"), "idempotency_key"),
    "priority": "priority",
    "data": "payload_data",
    "type": "message_type",
    "status": "status",
    "current_task": "current_task",
}
# To ignore one of these would be to send something other than what was asked, or to someone else.
_NEVER_IGNORED = (
    *("to", "toagent", "recipient", "cc", "bcc", "from", "fromagent", "replyto", "conversationid"),
    *("attachments", "files", "choices", "delayseconds", "ttlhours", "dryrun", "fromperson"),
)
_MAX_KEY_CHARACTERS = 64
_MAX_OWN_KEYS = 200


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    display_name: str
    address: str


def source_of(db: Snapshot, token: str) -> Source:
    row = db.row(store.SOURCE_BY_TOKEN, tokens.digest(token))
    if row is None:
        raise AgentCommError(
            'The token is missing or not known here. Send it as "Authorization: Bearer TOKEN", or get a new one with: '
            "agent-comm signal add",
            code="unauthorized",
        )
    return Source(row["name"], Directory(db).display_name(LOCAL, row["name"]), row["address"])


def read(data: bytes, content_type: str) -> Json:
    """The fields in a JSON object, a form or plain text. curl labels everything a form, so the content decides."""
    kind, _, parameters = content_type.lower().partition(";")
    charset = parameters.partition("charset=")[2].partition(";")[0].strip(' "')
    try:
        text = data.decode(charset) if charset.startswith(("iso-8859", "windows-", "latin")) else files.decode(data)
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict") if "form-urlencoded" in kind else []
    except UnicodeDecodeError as error:
        raise validation.not_decodable(error, "The signal", "Send it as UTF-8, or name its charset.") from None
    except LookupError:
        raise InvalidInput(f"The signal's charset {quote(charset)} is not known. Send it as UTF-8.") from None
    if "multipart/" in kind:
        raise InvalidInput("A signal cannot be multipart. Send JSON, a URL-encoded form or plain text.")
    if "json" in kind or ("text/" not in kind and text.lstrip().startswith('{"')):
        return message_v2.parse(text.encode(), "The signal")
    return dict(pairs) if any(_FIELDS.get(name) == "body" for name, _ in pairs) else {"body": text}


def _ignored(given: Json) -> list[str]:
    """The keys that a sender has added of its own. Raises for one whose value it meant the signal to use."""
    keys = [key for key, value in given.items() if key not in _FIELDS and not fields.is_blank(value)]
    if len(keys) > _MAX_OWN_KEYS:
        raise InvalidInput(f"A signal has {len(keys):,} fields that it does not take. Put them inside data.")
    for key in (key for key in keys if len(key) <= _MAX_KEY_CHARACTERS):
        if (meant := fields.mistyped(key, list(_FIELDS))) or fields.squeezed(key) in _NEVER_IGNORED:
            hint = f" Did you mean {meant[0]}?" if meant else ""
            raise InvalidInput(
                f"A signal has no field {quote(key)}.{hint} It takes body, subject, priority, data, type, status, "
                "current_task and key; its token fixes the sender and the recipient."
            )
    return keys


def _is_set(name: str, value: object) -> bool:
    if name in ("body", "subject", "current_task"):
        return value not in (None, "")
    return fields.unless_filler(value, {}) is not None


def _options(given: Json) -> tuple[Json, list[str]]:
    """The draft's fields that a signal sets, and the keys that lost to a later name for the same field."""
    keys = [key for key, value in given.items() if key in _FIELDS and _is_set(_FIELDS[key], value)]
    options = {_FIELDS[key]: given[key] for key in keys}
    overridden = [key for key in keys if given[key] != options[_FIELDS[key]]]
    return options | {"idempotency_key": fields.as_id(options.get("idempotency_key"))}, overridden


def send(spool: Spool, token: str, given: Json) -> Sent:
    options, overridden = _options(given)
    warning = fields.ignored_warning("a signal", _ignored(given) + overridden)
    if not validation.content(options.get("body", ""), "The body").strip():
        raise InvalidInput(f'The signal is empty. Send some text, or {{"body": "..."}}. {warning or ""}'.rstrip())
    with spool.write() as tx:
        source = source_of(tx, token)
        tx.execute(store.NOTE_SOURCE_USED, tx.now, source.name)
        sender = registry.ensure_registered(tx, source.name, implicit=True)
        draft = Draft(source.address, **options)
        try:
            sent = Submission(tx).accept(sender, replace(draft, metadata={"extra": {SIGNAL_MARK: True}}))
        except LimitExceeded as error:
            raise AgentCommError(advice.without_files(error.message), code=error.code) from None
        except AgentCommError as error:
            if error.code != "conflict":
                raise
            # Its key may be that of a signal from before release 0.5.0, which has no mark.
            sent = Submission(tx).accept(sender, draft)
    return replace(sent, warning=absence.for_outsider(sent.warning)).warned(warning)
