"""Checking JSON from another node against a msgspec Struct, by the rules that all of the wire shares.

A null field counts as absent, and unknown fields are ignored. Anything else that does not fit is `Refused`.
"""

import re
from typing import Annotated, TypeVar

import msgspec

from agent_comm.crypto.encoding import MAX_INTEGER
from agent_comm.crypto.errors import Refused

# The pattern keeps out a lone surrogate, which UTF-8 and SQLite cannot hold.
UNICODE = msgspec.Meta(pattern=r"\A[^\ud800-\udfff]*\Z")
LongText = Annotated[str, UNICODE]
Text = Annotated[str, UNICODE, msgspec.Meta(max_length=1024)]
Integer = Annotated[int, msgspec.Meta(ge=0, le=MAX_INTEGER)]
Number = Annotated[float, msgspec.Meta(ge=0, le=MAX_INTEGER)]

T = TypeVar("T", bound=msgspec.Struct)

_FIELD = re.compile(r"required field `(\w+)`|(\w+)[\[\]\d]*`$")


def convert(value: object, schema: type[T]) -> T:
    """A parsed JSON object as a Struct. Declare an object inside it as `Json`, and convert that by itself."""
    if not isinstance(value, dict):
        raise Refused("A JSON object was expected.")
    try:
        # No field has a name outside ASCII, and msgspec would raise on a name with a lone surrogate.
        return msgspec.convert({k: v for k, v in value.items() if v is not None and k.isascii()}, schema)
    except UnicodeEncodeError:
        raise Refused("A field holds text that is not Unicode.") from None
    except msgspec.ValidationError as error:
        name = (found := _FIELD.search(str(error))) and (found[1] or found[2])
        raise Refused(f'The field "{name}" is missing or has a value that is not allowed.') from None
