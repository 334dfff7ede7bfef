"""Why a notification failed, and the remedy.

What Apprise or a service says of a failure may quote the URL. So only a key of this table or an HTTP status is ever
stored or shown.
"""

from typing import Literal, NamedTuple

Kind = Literal["refused", "no_host", "unreachable", "timeout", "tls", "login", "unusable", "no_url", "crashed", "other"]
Failure = Kind | int


class Explanation(NamedTuple):
    cause: str
    remedy: str


_CHECK_URL = "Check the URL against the service's page at https://appriseit.com/services/."
_CHECK_LOGIN = "Its token or password may have changed: add the URL with the new one, and remove this one."
_WAIT = "Wait for the service to recover, or add another."

_EXPLANATIONS: dict[str, tuple[str, str]] = {
    "refused": ("The connection was refused.", "Start the service, or check the URL's host and port."),
    "no_host": ("The host's name was not found.", "Check the URL's host, and this device's network."),
    "unreachable": ("The connection failed.", "Check the service, this device's network and its proxy variables."),
    "timeout": ("The service did not answer in time.", f"{_WAIT} For a slow one, put ?rto=15 in the URL."),
    "tls": (
        "TLS failed.",
        "Check that the port speaks TLS. Give a private authority's certificate in REQUESTS_CA_BUNDLE.",
    ),
    "login": ("The service refused the login.", _CHECK_LOGIN),
    "unusable": ("The installed Apprise no longer accepts the URL.", "Add it again to see why."),
    "no_url": ("Its URL is missing from keys/notifications.json.", "Remove it, and add the URL again."),
    "crashed": ("The process that sends it failed.", "Check that memory is free, and reinstall agent-comm."),
    "other": ("The service did not take it.", _CHECK_URL),
}


def explain(failure: Failure | str) -> Explanation:
    if not str(failure).isdecimal():
        return Explanation(*_EXPLANATIONS.get(str(failure), _EXPLANATIONS["other"]))
    status = int(failure)
    remedy = _CHECK_LOGIN if status in (401, 403) else _WAIT if status == 429 or status >= 500 else _CHECK_URL
    return Explanation(f"The service answered HTTP {status}.", remedy)
