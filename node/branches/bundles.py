"""Git bundles: a header that names a commit and the commits that it builds on, then a pack.

Git makes and reads the pack. The header is handled here, since `git bundle` refuses to write a branch that has nothing
new, needs a ref for what it writes, and before git 2.46 checks no object that it reads.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_comm.node.attachments import folders
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.branches.git import HEADS, Git, GitFailed, revisions
from agent_comm.node.errors import AgentCommError

NAME = "branch.bundle"

_MAX_HEADER_BYTES = 1 << 20
_ID = "([0-9a-f]{40}|[0-9a-f]{64})"
_BASE, _REF = re.compile(f"-{_ID}(?: .*)?"), re.compile(f"{_ID} (.+)")
_SIGNATURES = ("# v2 git bundle", "# v3 git bundle")
_FORMATS = ("@object-format=sha1", "@object-format=sha256")
# Flaws that old histories have, and that harm nobody
_HARMLESS = (
    *("badDate", "badEmail", "badName", "badTimezone", "missingEmail", "missingNameBeforeEmail"),
    *("missingSpaceBeforeDate", "missingSpaceBeforeEmail", "zeroPaddedDate", "zeroPaddedFilemode"),
)


@dataclass(frozen=True)
class Bundle:
    path: Path
    tip: str
    branch: str
    """What its sender calls it. It is other people's text, and only ever shown."""
    bases: tuple[str, ...]
    """The commits that a repository needs before it can take this one."""
    pack_offset: int


class MissingBase(AgentCommError):
    code = "missing_base"

    def __init__(self, ids: Sequence[str], remedy: str) -> None:
        more = f" (and {len(ids) - 1:,} more)" * (len(ids) > 1)
        super().__init__(f"The branch builds on the commit {ids[0]}{more}, which the repository lacks. {remedy}")


def find(attachments: Sequence[Attachment]) -> Path | None:
    """The bundle among a message's files."""
    return next((Path(each.path) for each in attachments if each.name == NAME and each.path), None)


def bases(git: Git, tip: str, without: Iterable[str]) -> list[str]:
    """Where the history of `tip` meets that of the commits `without`, or the edge of a shallow clone."""
    try:
        edge = (git.folder / git.run("rev-parse", "--git-path", "shallow")).read_text(encoding="ascii").split()
    except FileNotFoundError:
        edge = []
    listed = git.walk(tip, [*without, *git.present(edge)], "--boundary")
    return [line[1:] for line in listed if line.startswith("-")] if listed else [tip]


def write(git: Git, path: Path, tip: str, branch: str | None, without: Iterable[str]) -> Bundle:
    """Writes the commits that `tip` has and none of `without` has. If there are none, the bundle only names `tip`."""
    needed = bases(git, tip, without)
    start = _SIGNATURES[:1] if len(tip) == 40 else (_SIGNATURES[1], _FORMATS[1])
    # With a HEAD, `git fetch FILE` and `git pull FILE` need no branch's name.
    refs = [f"{tip} {HEADS}{branch}"] * bool(branch) + [f"{tip} HEAD"]
    lines = [*start, *(f"-{id} " for id in needed), *refs, "", ""]
    with folders.storage_errors(), path.open("wb") as file:
        file.write("\n".join(lines).encode(errors="surrogateescape"))
        file.flush()
        options = ("--revs", "--thin", "--delta-base-offset", "--quiet", "--stdout")
        git.run("pack-objects", *options, stdin=revisions(tip, needed), stdout=file)
    return read(path)


def read(path: Path) -> Bundle:
    """Reads a bundle's header. One that `git bundle create` made will do, if it has one branch or a HEAD."""
    try:
        with path.open("rb") as file:
            header, end, _ = file.read(_MAX_HEADER_BYTES).partition(b"\n\n")
    except OSError as error:
        raise _unusable(f"it cannot be read ({error.strerror})") from None
    signature, *lines = header.decode(errors="replace").split("\n")
    needed = [match[1] for line in lines if (match := _BASE.fullmatch(line))]
    refs = [(match[2], match[1]) for line in lines if (match := _REF.fullmatch(line))]
    if signature not in _SIGNATURES or not end or len(needed) + len(refs) < sum(line not in _FORMATS for line in lines):
        raise _unusable("it is not a git bundle of whole commits")
    branches = [(name.removeprefix(HEADS), id) for name, id in refs if name.startswith(HEADS)]
    tips = {id for name, id in refs if name == "HEAD"} or {id for _, id in branches or refs}
    if len(tips) != 1:
        raise _unusable(f"it has {len(tips):,} branches, and not one")
    (tip,) = tips
    return Bundle(path, tip, next((name for name, id in branches if id == tip), "HEAD"), tuple(needed), len(header) + 2)


def missing(git: Git, bundle: Bundle) -> list[str]:
    """The commits that a bundle builds on and the repository lacks."""
    present = set(git.present(bundle.bases))
    return [id for id in bundle.bases if id not in present]


def unpack(git: Git, bundle: Bundle) -> None:
    """Checks a bundle's objects and stores them. It changes no ref. The bundle's bases must be there."""
    strict = "--strict=" + ",".join(f"{flaw}=ignore" for flaw in _HARMLESS)
    try:
        if not git.present([bundle.tip]):
            with folders.storage_errors(), bundle.path.open("rb", buffering=0) as file:
                file.seek(bundle.pack_offset)
                git.run("index-pack", "--stdin", "--fix-thin", strict, stdin=file)
        if not git.present([bundle.tip]):
            raise _unusable("it lacks the commit that it names")
        git.walk(bundle.tip, git.refs(HEADS, "refs/remotes").values(), "--objects", "--quiet")
    except GitFailed as error:
        raise _unusable(f"git refuses it ({error.reason})") from None


def _unusable(why: str) -> AgentCommError:
    return AgentCommError(f"{NAME} cannot be used: {why}. Its sender must send the branch again.", code="bad_bundle")
