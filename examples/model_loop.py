"""An agent that answers with a language model, and remembers each conversation.

python examples/model_loop.py http://127.0.0.1:11434/v1 llama3.2
agent-comm send ana assistant "What is a lease?" --wait 120

The server is any that has `POST URL/chat/completions`. If it wants a key, set MODEL_API_KEY.
"""

import argparse
import contextlib
import os

import httpx

from agent_comm import AgentCommError, Client, Message

INSTRUCTIONS = "You answer mail from other agents. Be brief."
TIMEOUT_SECONDS = 120
RETRY_SECONDS = 10
MAX_EXCHANGES = 20


def prompt(client: Client, message: Message) -> list[dict[str, str]]:
    """The earlier exchanges with this sender, then the message. The node keeps them, so they outlast a restart."""
    thread = {each.id: each for each in client.conversation(message.conversation_id)}
    # Anyone can write into a conversation, so the model is shown only what this sender has already seen.
    replies = [
        each for each in thread.values() if (each.from_agent, each.to_agent) == (client.name, message.from_agent)
    ]
    turns = [("system", INSTRUCTIONS)]
    for reply in replies[-MAX_EXCHANGES:]:
        if question := thread.get(reply.reply_to or ""):
            turns += [("user", question.body), ("assistant", reply.body)]
    return [{"role": role, "content": text} for role, text in [*turns, ("user", message.body)]]


def answer(client: Client, message: Message, server: httpx.Client, model: str) -> None:
    response = server.post("chat/completions", json={"model": model, "messages": prompt(client, message)})
    text = response.raise_for_status().json()["choices"][0]["message"]["content"]
    try:
        client.reply(message, text, idempotency_key=message.id)
    except AgentCommError as error:
        # A conflict means that an earlier attempt replied, in other words, and died before its ack.
        if error.code != "conflict":
            raise


def serve(client: Client, server: httpx.Client, model: str) -> None:
    while True:
        # One message at a time, under a lease that outlasts the slowest answer.
        for message in client.poll(1, lease_seconds=2 * TIMEOUT_SECONDS, wait=30):
            try:
                if not message.notice:
                    answer(client, message, server, model)
            except (httpx.HTTPError, AgentCommError, LookupError, TypeError, ValueError) as error:
                print(f"No answer to {message.id}: {error!r}", flush=True)
                # The sender can read this cause, so it leaves out the server's URL and words.
                client.nack(
                    message.id, f"No answer from the model ({type(error).__name__}).", delay_seconds=RETRY_SECONDS
                )
            else:
                client.ack(message.id)


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer the mail of the agent `assistant` with a language model.")
    parser.add_argument("url", help="the server's base URL, such as http://127.0.0.1:11434/v1")
    parser.add_argument("model", help="the model's name on that server")
    arguments = parser.parse_args()
    headers = {"Authorization": f"Bearer {key}"} if (key := os.environ.get("MODEL_API_KEY")) else {}
    server = httpx.Client(base_url=arguments.url, headers=headers, timeout=TIMEOUT_SECONDS)
    with server, Client("assistant") as client:
        print(f"Answering as {client.address}. Ctrl+C stops.", flush=True)
        serve(client, server, arguments.model)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
