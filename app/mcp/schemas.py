"""The types of a tool's arguments. They are flat, since some clients reject `anyOf`, `$ref` and null types."""

from agent_comm.crypto.encoding import Json

# Under this key a schema says more exactly how its argument is read. Clients are not shown it.
KIND = "kind"

TEXT: Json = {"type": "string"}
NUMBER: Json = {"type": "number"}
INTEGER: Json = {"type": "integer"}
BOOLEAN: Json = {"type": "boolean"}
OBJECT: Json = {"type": "object"}
TEXTS: Json = {"type": "array", "items": TEXT}

# Words that are content, even if they are "null"
FREE_TEXT: Json = {**TEXT, KIND: "free_text"}
ADDRESS: Json = {**TEXT, KIND: "address"}
# Separated by commas
ADDRESSES: Json = {**TEXT, KIND: "addresses"}
DEADLINE: Json = {**TEXT, KIND: "deadline"}
# One path alone stands for a list of it.
PATHS: Json = {**TEXTS, KIND: "paths"}
# One id alone stands for a list of it, and the other way round.
ID_OR_IDS: Json = {**TEXT, KIND: "ids"}
IDS: Json = {**TEXTS, KIND: "ids"}
# 0 is no legal value of these, so it stands for the default.
POSITIVE_NUMBER: Json = {**NUMBER, KIND: "positive"}
POSITIVE_INTEGER: Json = {**INTEGER, KIND: "positive"}


def described(schema: Json, description: str) -> Json:
    return {**schema, "description": description}


def one_of(*choices: str) -> Json:
    return {**TEXT, "enum": list(choices)}


def published(schema: Json) -> Json:
    """The schema as clients see it."""
    return {key: value for key, value in schema.items() if key != KIND}
