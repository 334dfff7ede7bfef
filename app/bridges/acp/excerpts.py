"""An agent's words, made fit for an error, a step or the log. A sender on another node may read them."""

import re
from collections.abc import Mapping

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL", re.IGNORECASE)
_MIN_SECRET_CHARACTERS = 8
_SECRET = re.compile(
    r"\b(?:sk-|gh[pousr]_|github_pat_|xox[a-z]-|AIza|eyJ)[\w.*-]{12,}"  # The keys of well-known services, and JWTs
    r"|(?<=[Bb]earer )[\w.~+/=-]{12,}"
    r"|(?<=://)[^\s/@:]+:[^\s/@]+(?=@)"  # A URL's user and password
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_HIDDEN = "[hidden]"
# A secret that starts inside an excerpt is found whole, unless it is longer than this.
_MARGIN = 8192


class Excerpts:
    def __init__(self, environment: Mapping[str, str]) -> None:
        named = {value for name, value in environment.items() if _SECRET_NAME.search(name)}
        self._secrets = sorted((v for v in named if len(v) >= _MIN_SECRET_CHARACTERS), key=len, reverse=True)

    def line(self, text: str, length: int = 300) -> str:
        """One printable line of at most `length` characters, without the secrets that can be recognised."""
        text = _COLOUR.sub("", text.lstrip()[: length + _MARGIN])
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        text = " ".join(_SECRET.sub(_HIDDEN, text).split())
        if len(text) > length:
            text = text[: length - 3] + "..."
        return "".join(c if c.isprintable() else "\ufffd" for c in text)
