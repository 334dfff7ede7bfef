"""A bridge in Python: it answers with the SHA-256 of each file that it is sent.

python examples/python_bridge.py
agent-comm send ana checksums "These, please" --attach README.md --wait 10

It has only the work to do. The runner keeps the leases, retries, replies, and halts agents that answer each other.
"""

import hashlib

from agent_comm.bridges import Bridge, BridgeResult, BridgeRunner
from agent_comm.coordinator import Coordinator
from agent_comm.message_types import MessageV2


class Checksums(Bridge):
    agent_id = "checksums"

    def forward(self, message: MessageV2) -> BridgeResult:
        lines = []
        for attachment in message.details.attachments:
            # An exception here costs the message one of its three attempts, and the bridge goes on.
            with open(attachment.path or "", "rb") as file:
                lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {attachment.name}\n")
        if not lines:
            # Another attempt would fail alike. The sender gets a notice with this text.
            return BridgeResult(success=False, error="Attach some files.", retry=False)
        # Whatever is left in this folder goes with the reply.
        (message.reply_dir / "SHA256SUMS").write_bytes("".join(lines).encode())
        return BridgeResult(success=True, reply_text=f"Checked {len(lines)} file(s).")


if __name__ == "__main__":
    with Coordinator() as coordinator:
        print("Answering as checksums. Ctrl+C stops.", flush=True)
        # With the capability, it also takes tasks that are sent to pool:checksum.
        BridgeRunner(coordinator, Checksums(), capabilities=["checksum"]).run()
