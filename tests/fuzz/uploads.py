"""Files from a program that has no node: its uploads, its download tickets, and any bytes as an image."""

import base64
import contextlib
import json
import struct
from pathlib import Path

from agent_comm.node.agents import registry, secrets
from agent_comm.node.agentspool import downloads, uploads
from agent_comm.node.attachments import copying, images, manifest, names
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import Home
from agent_comm.node.mail import send
from agent_comm.node.mail.messages import Draft
from fuzz.transfers import WORDS

__all__ = ["WORDS", "target"]

_IMAGES = (
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 4, 3),
    b"\xff\xd8\xff\xe0\0\4ab\xff\xc0\0\x0b\x08\0\3\0\4",
    b"GIF89a\4\0\3\0\0\0\0!\xfe\1a\0,\0\0\0\0\4\0\3\0",
    b"RIFF\0\0\0\0WEBPVP8X" + bytes(14),
)


@contextlib.contextmanager
def target(folder):
    with contextlib.closing(open_spool(Home(folder / "home"))) as spool:
        registry.register(spool, "bob")
        secrets.generate(spool, "bob")
        send.send(spool, "ana", Draft("bob", "", id="m", attachments=[Upload("a", b"a")]))
        limits, root = spool.settings.limits, spool.home.path / "files"
        kept = set(root.rglob("*"))

        def as_ticket(data):
            claims = base64.urlsafe_b64encode(data).decode().rstrip("=")
            for ticket in (data.decode(errors="surrogateescape"), f"{claims}.{'A' * 43}"):
                with contextlib.suppress(AgentCommError):
                    raise AssertionError(f"an unsigned ticket opens {downloads.find(spool, ticket)}")

        def as_uploads(data):
            try:
                document = json.loads(data)
            except (ValueError, RecursionError):
                return
            listed = None
            with contextlib.suppress(AgentCommError):
                given = uploads.read(document if isinstance(document, dict) else {}, limits)
                with copying.stage(spool.home, limits, given) as staging:
                    listed = manifest.read(staging.manifest)
            # Whatever names a sender's node has given, a destination takes.
            names.check(each.name for each in listed or ())
            assert set(root.rglob("*")) == kept

        def as_image(data):
            Path(path := folder / "image").write_bytes(data)
            image = images.identify(Attachment("image", len(data), "", "", path=str(path)))
            assert image is None or 0 < image.width * image.height <= images.MAX_PIXELS

        def check(data):
            for read in (as_ticket, as_uploads, as_image):
                read(data)

        files = uploads.write([Upload("logs/a.txt", b"one"), Upload("logs/b", b"two", executable=True)])
        yield [json.dumps({"attachments": files}).encode(), b'["bob",0,4000000000,"m",0]', *_IMAGES], check
