"""The extension with which an agent's card says that a repeated `messageId` starts no second task.

A2A itself does not promise that. The relay declares it, and the bridge relies on it wherever it is declared.
"""

IDEMPOTENT_SEND = "urn:agent-comm:a2a:idempotent-send:1"
