"""The URLs of notification services. They are secrets, so no error here repeats one.

They are kept in keys/notifications.json, of mode 0600, which is written only under the spool's write lock:

    {"version": 1, "urls": {TARGET_ID: URL, ...}}
"""

import json
import re
from pathlib import Path

from agent_comm.node import files
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.home import Home

_VERSION = 1
_MAX_CHARACTERS = 4096
# Blanks, some of them invisible, and the quotes or brackets that a shell, a chat or a web page leaves around a URL
_BLANKS = " \t\r\n\xa0\u200b\ufeff"
_CLOSING = {'"': '"', "'": "'", "`": "`", "<": ">", "\u201c": "\u201d", "\u2018": "\u2019"}
_SECOND_URL = re.compile(r"""[\s,]["']?\w+://""")


def invalid(cause: str) -> InvalidInput:
    return InvalidInput(cause, code="invalid_notify_url")


def parse(pasted: str) -> str:
    """One URL as it was typed, pasted or piped, without what stood around it."""
    url = pasted.strip(_BLANKS)
    while len(url) > 1 and _CLOSING.get(url[0]) == url[-1]:
        url = url[1:-1].strip(_BLANKS)
    if not url:
        raise invalid("The URL is empty. Give one like ntfys://ntfy.sh/TOPIC.")
    if len(url) > _MAX_CHARACTERS:
        raise invalid(f"The URL is longer than {_MAX_CHARACTERS:,} characters. Check what was pasted.")
    if "://" in (second := _SECOND_URL.split(url))[0] and len(second) > 1:
        raise invalid("That is more than one URL. Add one at a time.")
    if not url.isprintable():
        raise invalid("The URL has a line break or an invisible character in it. Paste it again, as one line.")
    return url


def path(home: Home) -> Path:
    return home.keys / "notifications.json"


def load(home: Home) -> dict[str, str]:
    """The URLs by their target's id."""
    try:
        document = json.loads(files.decode(files.read_bytes(path(home))))
        if document["version"] == _VERSION:
            return {id: parse(url) for id, url in document["urls"].items()}
        cause = "was written by a newer agent-comm. Upgrade this one"
    except FileNotFoundError:
        return {}
    except OSError as error:
        cause = f"cannot be read ({error.strerror}). Check its owner and permissions"
    except (ValueError, KeyError, TypeError, AttributeError, InvalidInput):
        cause = "is damaged. Restore it from a backup, or remove it and add the URLs again"
    raise AgentCommError(f"The file {path(home)} {cause}.", code="notify_urls_unusable")


def save(home: Home, urls: dict[str, str]) -> None:
    home.keys.mkdir(mode=0o700, exist_ok=True)
    files.replace(path(home), json.dumps({"version": _VERSION, "urls": urls}, indent=2).encode())
