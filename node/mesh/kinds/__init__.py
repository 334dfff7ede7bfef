"""The kinds of event that this release understands: each module here lists some in `KINDS`.

Any other kind gets an `unsupported` receipt.
"""

from functools import cache

from agent_comm.node.mesh.events import Kind
from agent_comm.node.packages import modules_in


@cache
def known() -> dict[str, Kind]:
    return {name: kind for module in modules_in(__name__) for name, kind in module.KINDS.items()}
