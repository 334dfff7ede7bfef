"""The smallest agent: it sends every message back.

python examples/echo_peer.py
agent-comm send ana echo "Anyone there?" --wait 10
"""

import contextlib

from agent_comm import AgentCommError, Client, Message


def answer(client: Client, message: Message) -> None:
    # A notice comes from the node itself, such as word that a reply was not delivered. It takes no answer.
    if message.notice:
        return
    # If this program dies before its ack, the message is offered again. The key keeps the reply single.
    client.reply(message, message.body, idempotency_key=message.id)


def main() -> None:
    with Client("echo") as client:
        print(f"Answering as {client.address}. Ctrl+C stops.", flush=True)
        while True:
            # This returns as soon as there is mail, and leases it: no other reader gets it meanwhile.
            for message in client.poll(wait=30):
                try:
                    answer(client, message)
                except AgentCommError as error:
                    # It is offered again, and fails after its third attempt. Its sender can read why.
                    client.nack(message.id, error.message)
                else:
                    client.ack(message.id)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
