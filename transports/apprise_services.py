"""Apprise: checking a URL, and notifying its service. Nothing that Apprise says is passed on, as it quotes URLs.

Only the one URL is given to Apprise, which then reads no configuration, loads no plugin from disk and stores nothing.
"""

import contextlib
import difflib
import logging
import os
import re
import smtplib
import socket
import ssl
import sys
import urllib.request
from collections.abc import Iterator
from typing import Any, NamedTuple

import apprise
from apprise.manager_plugins import NotificationManager

from agent_comm.node import urls
from agent_comm.node.errors import AgentCommError
from agent_comm.node.person.notify_failures import Failure, Kind
from agent_comm.node.person.notify_text import Notification
from agent_comm.node.person.notify_urls import invalid
from agent_comm.transports.http import proxies

_SERVICES_PAGE = "https://appriseit.com/services/"
_FORMS_SHOWN = 2
# The attributes in which ntfy, Bark, Pushover and others take the link that a tap opens
_TAP_ATTRIBUTES = ("click", "supplemental_url")
# In urllib3's log line for each response
_STATUS = re.compile(r' HTTP/[\d.]+" (\d{3}) ')
# The first that is among an error's causes counts.
_KINDS: tuple[tuple[type[BaseException], Kind], ...] = (
    (smtplib.SMTPAuthenticationError, "login"),
    (ssl.SSLError, "tls"),
    (socket.gaierror, "no_host"),
    (ConnectionRefusedError, "refused"),
    (TimeoutError, "timeout"),
    (smtplib.SMTPResponseException, "other"),
    (smtplib.SMTPRecipientsRefused, "other"),
    (OSError, "unreachable"),
)


class Checked(NamedTuple):
    service: str
    warning: str | None


class _Witness(logging.Handler):
    """Learns from the log why Apprise failed, which its result does not say."""

    def __init__(self) -> None:
        super().__init__()
        self.failure: Failure = "other"
        self.warned = False

    def emit(self, record: logging.LogRecord) -> None:
        self.warned |= record.levelno == logging.WARNING
        # A plugin logs a failure while it handles the exception.
        if record.levelno >= logging.WARNING and (kind := _kind(sys.exception())):
            self.failure = kind
        elif (status := _STATUS.search(record.getMessage())) and int(status[1]) >= 400:
            self.failure = int(status[1])


def _kind(error: BaseException | None) -> Kind | None:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    return next((kind for sort, kind in _KINDS if any(isinstance(cause, sort) for cause in causes)), None)


@contextlib.contextmanager
def _witnessed() -> Iterator[_Witness]:
    """Gives the log of Apprise and urllib3 to a witness during the block, and to nobody else."""
    witness = _Witness()
    with contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, ("apprise", "urllib3")):
            undo.callback(setattr, logger, "propagate", logger.propagate)
            undo.callback(logger.setLevel, logger.level)
            undo.callback(logger.removeHandler, witness)
            logger.propagate = False
            logger.setLevel(logging.DEBUG)
            logger.addHandler(witness)
        yield witness


def _service(url: str) -> Any:
    """Apprise's object for a URL. Raises InvalidInput with the cause."""
    # Without the default icon, which each phone would fetch from GitHub
    asset = apprise.AppriseAsset(
        app_id="agent-comm", app_desc="agent-comm", image_url_mask="", image_url_logo="", async_mode=False
    )
    # Plugins raise all kinds of errors at a malformed URL.
    with contextlib.suppress(Exception):
        service = apprise.Apprise.instantiate(url, asset)
        if service is not None and not _is_hopeless(service):
            return service
    raise invalid(_objection(url))


def _is_hopeless(service: Any) -> bool:
    """Whether a URL has one of the mistakes that Apprise accepts, and only then fails to send with."""
    return (service.port or 0) > 65535 or (service.service_name == "ntfy" and not service.topics)


def _objection(url: str) -> str:
    """Why Apprise refuses a URL, in words that repeat no part of it but a scheme that Apprise knows."""
    plugins: Any = NotificationManager()  # type: ignore[no-untyped-call]
    if not (start := re.match(r"(\w+)://", url)):
        return f"The URL must start with its service, as in ntfys://ntfy.sh/TOPIC. See {_SERVICES_PAGE}"
    scheme = start[1].lower()
    if scheme in ("http", "https"):
        forms = "ntfys://HOST/TOPIC for your own ntfy server, or jsons://HOST/PATH to post JSON to it"
        return f"Apprise knows no service at that web address. Write {forms}. See {_SERVICES_PAGE}"
    if scheme not in plugins:
        near = difflib.get_close_matches(scheme, plugins.schemas(), n=1, cutoff=0.7)
        guess = f" Did you mean {near[0]}://?" if near else ""
        return f"Apprise has no service of the name that the URL starts with.{guess} See {_SERVICES_PAGE}"
    plugin = plugins[scheme]
    page = plugin.setup_url or _SERVICES_PAGE
    if not plugin.enabled:
        needed = plugin.requirements.get("packages_required") or []
        packages = needed if isinstance(needed, str) else ", ".join(needed)
        remedy = f"Install {packages} into agent-comm's Python environment." if packages else "Use another service."
        return f"{plugin.service_name} is not available on this system. {remedy} See {page}"
    templates = [template.replace("{schema}", scheme) for template in plugin.templates[:_FORMS_SHOWN]]
    forms = " or ".join(re.sub(r"\{(\w+)\}", lambda part: part[1].upper(), template) for template in templates)
    return f"A part of this {plugin.service_name} URL is missing or malformed. Write it like {forms}. See {page}"


def check(url: str) -> Checked:
    """Checks a URL without sending anything. Raises InvalidInput with the cause."""
    with _witnessed() as witness:
        service = _service(url)
    doubt = f"Apprise ignores a part of the URL, such as a malformed recipient. See {service.setup_url}"
    return Checked(str(service.service_name), doubt if witness.warned else None)


def notify(url: str, notification: Notification) -> Failure | None:
    """Sends a notification, and returns why that failed, or None. It blocks, and changes this process's environment."""
    with _witnessed() as witness:
        try:
            service = _service(url)
        except AgentCommError:
            return "unusable"
        # `?optional=yes` would report a failure as a success.
        service.optional = False
        for attribute in _TAP_ATTRIBUTES:
            if not getattr(service, attribute, True):
                setattr(service, attribute, notification.link)
        _choose_proxy(service.host)
        sender = apprise.Apprise(service, asset=service.asset)
        sent = sender.notify(notification.body, notification.title, body_format=apprise.NotifyFormat.TEXT)
    return None if sent else witness.failure


def _choose_proxy(host: str | None) -> None:
    """Sets the proxy variables so that Apprise reaches a service as this node would reach a relay there."""
    for scheme, proxy in urllib.request.getproxies_environment().items():
        if scheme != "no":
            os.environ[f"{scheme}_proxy"] = proxies.normalized(proxy)
    with contextlib.suppress(ValueError):
        if host and urls.is_nearby(f"http://{host}") and not proxies.for_url(f"http://{host}"):
            exempt = urllib.request.getproxies_environment().get("no", "")
            os.environ["no_proxy"] = f"{exempt},{host.strip('[]')}"
