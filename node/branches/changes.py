"""What a run of commits holds, and what its reader should know of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from agent_comm.node.attachments import sandbox
from agent_comm.node.branches.git import Git, printable
from agent_comm.node.errors import quote

LINK, SUBMODULE, DELETED = "120000", "160000", "000000"
MAX_LISTED = 20
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


@dataclass(frozen=True)
class Change:
    path: str
    mode: str


def latest(git: Git, tip: str, without: Sequence[str]) -> tuple[int, list[Commit]]:
    """How many commits `tip` has that none of `without` has, and the newest of them, newest first."""
    lines = git.walk(tip, without, f"-{MAX_LISTED}", "--topo-order", "--format=%H %s")
    listed = [Commit(id, printable(subject)) for id, _, subject in (line.partition(" ") for line in lines[1::2])]
    return len(listed) if len(listed) < MAX_LISTED else int(git.walk(tip, without, "--count")[0]), listed


def of(git: Git, tip: str, without: Iterable[str]) -> list[Change]:
    """What any of those commits changes. A merge counts for what it takes from none of its parents."""
    if not (commits := git.walk(tip, without)):
        return []
    options = ("-r", "-c", "-z", "--raw", "--root", "--no-commit-id", "--no-renames", "--ignore-submodules=none")
    fields = git.run("diff-tree", "--stdin", *options, stdin="\n".join([*commits, ""])).split("\0")
    # An entry has a colon and a mode for each parent, and then the new mode.
    found = (
        Change(path, entry.split()[entry.count(":")]) for entry, path in zip(fields[::2], fields[1::2], strict=False)
    )
    return list(dict.fromkeys(found))


def secrets(changed: Iterable[Change]) -> list[str]:
    return [each.path for each in changed if each.mode != DELETED and sandbox.is_secret(each.path.split("/"))]


def warnings(git: Git, tip: str, changed: Sequence[Change]) -> list[str]:
    """What a bundle of these changes leaves behind, or carries though it should not."""
    found = []
    if modules := [each.path for each in changed if each.mode == SUBMODULE]:
        found.append(f"The commits of submodules do not travel, so they must be pushed: {some(modules)}.")
    if changed and git.attempt("grep", "-qF", "filter=lfs", tip, "--", ":(glob)**/.gitattributes") is not None:
        found.append("Files in Git LFS travel as pointers, so their content must be pushed with: git lfs push.")
    if private := secrets(changed):
        found.append(f"The commits have files that may hold secrets: {some(private)}.")
    return found


def some(paths: Iterable[str]) -> str:
    """The first few of these paths, for a message."""
    found = list(dict.fromkeys(paths))
    more = f" and {len(found) - _NAMES_SHOWN:,} more" * (len(found) > _NAMES_SHOWN)
    return ", ".join(map(quote, found[:_NAMES_SHOWN])) + more


def counted(count: int) -> str:
    return f"{count:,} commit{'s' * (count != 1)}"
