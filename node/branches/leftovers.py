"""What a working tree has that no commit has, and committing it."""

from dataclasses import dataclass
from pathlib import Path

from agent_comm.node.attachments import sandbox
from agent_comm.node.branches import changes
from agent_comm.node.branches.git import HEADS, Git

SUBJECT = "Commit what the agent left uncommitted"
# How many fields stand before the path in each kind of entry of `git status --porcelain=v2`
_FIELDS = {"1": 8, "u": 10, "?": 1}


@dataclass(frozen=True)
class Status:
    head: str | None
    """None on a branch that has no commit yet."""
    ref: str | None
    """The full name of the branch. None if HEAD is detached."""
    paths: list[str]
    """What is changed, staged or new, less what git ignores. A repository inside the tree ends with a slash."""
    conflicts: list[str]


def status(git: Git, submodules: str = "none") -> Status:
    """`submodules` says which changes inside them to ignore."""
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all")
    entries = git.run("status", *options, f"--ignore-submodules={submodules}").split("\0")
    about = dict(entry[2:].split(" ", 1) for entry in entries if entry.startswith("# "))
    found = [(entry[0], entry.split(" ", _FIELDS[entry[0]])[-1]) for entry in entries if entry[:1] in _FIELDS]
    head, branch = about["branch.oid"], about["branch.head"]
    return Status(
        None if head == "(initial)" else head,
        None if branch == "(detached)" else HEADS + branch,
        list(dict.fromkeys(path for _, path in found)),
        [path for kind, path in found if kind == "u"],
    )


def commit(git: Git, found: Status, *, merging: bool) -> list[str]:
    """Commits all but secrets and inner repositories, which ends a merge. Returns what the reader should know."""
    inner = [path for path in found.paths if path.endswith("/")]
    secret = [path for path in found.paths if _is_secret(git.folder, path)]
    left_out = {*inner, *secret}
    if secret:
        literal = "".join(f":(literal){path}\0" for path in secret)
        git.run("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", "HEAD", stdin=literal)
    # A path that has become a link or a file must lose its old entries before it gets its own.
    taken = [path for path in found.paths if path not in left_out]
    gone = {path for path in taken if _is_gone(git.folder, path)}
    git.run("update-index", "--force-remove", "-z", "--stdin", stdin="".join(f"{path}\0" for path in gone))
    rest = "".join(f"{path}\0" for path in taken if path not in gone)
    git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=rest)
    if merging or git.attempt("diff-index", "--cached", "--quiet", "HEAD", "--") is None:
        git.run("commit", "--quiet", "--allow-empty", "--message", SUBJECT)
    remarks = {
        "Left out, as they may hold secrets": secret,
        "Left out, as they are repositories of their own": inner,
        "Committed with conflicts that may be unresolved": found.conflicts,
    }
    return [f"{remark}: {changes.some(paths)}." for remark, paths in remarks.items() if paths]


def _is_gone(top: Path, path: str) -> bool:
    return any((top / parent).is_symlink() for parent in Path(path).parents[:-1])


def _is_secret(top: Path, path: str) -> bool:
    """Whether it is a secret by its name or content. To delete one gives nothing away."""
    file = top / path
    if file.is_symlink() or not file.is_file() or _is_gone(top, path):
        return False
    with file.open("rb") as opened:
        return sandbox.is_secret(path.split("/")) or sandbox.is_private_key(opened.read(sandbox.KEY_WITHIN_BYTES))
