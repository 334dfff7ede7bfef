"""From the [nats] table to what the NATS client needs. Files are read at each connection, so renewed ones count."""

import re
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agent_comm.node import files
from agent_comm.node.errors import AgentCommError
from agent_comm.node.settings import NatsSettings
from agent_comm.node.spool.database import Spool

_JWT = re.compile(r"BEGIN NATS USER JWT-+\s+([\w.=-]+)\s")
_SEED = re.compile(r"BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s")


def _bad_config(text: str) -> AgentCommError:
    return AgentCommError(f"{text} See the [nats] table of config.toml.", code="bad_config")


class Access:
    def __init__(self, spool: Spool) -> None:
        """Checks the extra, the settings and their files at once, since no retry could mend those."""
        if not (find_spec("nats") and find_spec("nkeys")):
            raise AgentCommError(
                "NATS needs an extra that is not installed. Install agent-comm again with it, for example from its "
                "clone: pipx install --force '.[nats]'",
                code="nats_missing",
            )
        self.cluster = cluster = spool.settings.table("nats", NatsSettings())
        self._home = spool.home.path
        if bool(cluster.user) != bool(cluster.password):
            raise _bad_config("nats.user and nats.password go together.")
        if sum(map(bool, (cluster.user, cluster.token, cluster.creds_file))) > 1:
            raise _bad_config("Give only one of nats.user, nats.token and nats.creds_file.")
        if cluster.key_file and not cluster.cert_file:
            raise _bad_config("nats.key_file needs nats.cert_file.")
        self.options("nats://")

    def options(self, url: str) -> dict[str, Any]:
        """The arguments for nats-py's `connect`. With tls:// or a certificate, a server without TLS is told nothing."""
        cluster, options = self.cluster, dict[str, Any]()
        if cluster.user:
            options.update(user=cluster.user, password=cluster.password)
        if cluster.token:
            options["token"] = cluster.token
        if cluster.creds_file:
            options["user_credentials"] = self._credentials()
        if url.startswith("tls:") or cluster.ca_file or cluster.cert_file:
            options["tls"] = self._tls()
        return options

    def _path(self, setting: str) -> Path:
        return self._home / Path(getattr(self.cluster, setting)).expanduser()

    def _text(self, setting: str) -> str:
        try:
            return files.read_text(self._path(setting))
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or "it is not text"
            raise _bad_config(f"Cannot read the file that nats.{setting} names: {cause}.") from None

    def _credentials(self) -> object:
        """The creds file, rewritten: nats-py needs Unix line ends, and never returns from a file without a JWT."""
        from nats.aio.client import RawCredentials

        text = self._text("creds_file") + "\n"
        jwt, seed = _JWT.search(text), _SEED.search(text)
        if jwt is None or seed is None:
            path = self._path("creds_file")
            raise _bad_config(f"{path} is not a NATS creds file: it needs a user JWT and an NKEY seed.")
        return RawCredentials(f"BEGIN NATS USER JWT\n{jwt[1]}\nBEGIN USER NKEY SEED\n{seed[1]}\n")

    def _tls(self) -> ssl.SSLContext:
        cluster = self.cluster
        try:
            # An empty file must not mean the system's authorities.
            authority = self._text("ca_file").encode("ascii", "ignore").decode() + "\n" if cluster.ca_file else None
            context = ssl.create_default_context(cadata=authority)
        except (ssl.SSLError, ValueError):
            raise _bad_config(f"{self._path('ca_file')} holds no certificate in PEM form.") from None
        if cluster.cert_file:
            key = self._path("key_file") if cluster.key_file else None
            try:
                # With a password given, an encrypted key fails instead of prompting.
                context.load_cert_chain(self._path("cert_file"), key, password="")
            except OSError as error:
                cause = "they must be a matching pair in PEM form, without a passphrase"
                cause = cause if isinstance(error, ssl.SSLError) else str(error.strerror)
                raise _bad_config(f"Cannot use nats.cert_file and nats.key_file: {cause}.") from None
        return context
