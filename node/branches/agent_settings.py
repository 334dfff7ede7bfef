"""Whether commits change the files from which a coding agent gets its permissions, hooks, servers or environment."""

import posixpath
from collections.abc import Mapping, Sequence

from agent_comm.node.attachments import names, sandbox
from agent_comm.node.branches import changes
from agent_comm.node.branches.changes import Change
from agent_comm.node.branches.git import Git

_MAX_LINKS = 40

_Parts = tuple[str, ...]


def _is_settings(parts: _Parts) -> bool:
    return any(map(sandbox.is_agent_setting, parts))


def changed(git: Git, tip: str, found: Sequence[Change]) -> list[str]:
    """The paths among these changes that are settings, that settings link to at `tip`, or that link to settings."""
    links = _links(git, tip) if found else {}
    linked = _linked_from_settings(links)

    def counts(path: _Parts) -> bool:
        if _is_settings(path) or _is_within(path, linked, links) or any(each[: len(path)] == path for each in linked):
            return True
        return path in links and any(map(_is_settings, _followed(path, links)))

    return list(dict.fromkeys(each.path for each in found if counts(_parts(each.path))))


def _parts(path: str) -> _Parts:
    return tuple(names.fold(path).split("/"))


def _links(git: Git, tip: str) -> dict[_Parts, str]:
    """The symbolic links of a commit, each with its target."""
    entries = (entry.partition("\t") for entry in git.run("ls-tree", "-r", "-z", "--full-tree", tip).split("\0"))
    ids = {path: about.split()[2] for about, _, path in entries if about.startswith(changes.LINK)}
    if not ids:
        return {}
    # Each target follows a line that no sender can foresee.
    mark = f"link-{tip}"
    targets = git.run("cat-file", f"--batch={mark}", stdin="\n".join([*ids.values(), ""])).split(f"{mark}\n")[1:]
    return {_parts(path): target.removesuffix("\n") for path, target in zip(ids, targets, strict=True)}


def _linked_from_settings(links: Mapping[_Parts, str]) -> set[_Parts]:
    """Every place that is reached from settings through links."""
    reached: set[_Parts] = set()
    others = set(links)
    while found := {path for path in others if _is_settings(path) or _is_within(path, reached, links)}:
        others -= found
        reached.update(place for path in found for place in _followed(path, links))
    return reached


def _is_within(path: _Parts, places: set[_Parts], links: Mapping[_Parts, str]) -> bool:
    return any(path[: len(place)] == place for place in places if place not in links)


def _followed(link: _Parts, links: Mapping[_Parts, str]) -> list[_Parts]:
    """The links that are passed in following one, and where it ends unless that is outside the repository."""
    passed: list[_Parts] = []
    here: _Parts = ()
    ahead = list(link)
    while ahead:
        part = ahead.pop(0)
        if part == ".." and not here:
            return passed
        here = here[:-1] if part == ".." else here if part in ("", ".") else (*here, part)
        if here in links:
            passed.append(here)
            if posixpath.isabs(links[here]) or len(passed) > _MAX_LINKS:
                return passed
            here, ahead = here[:-1], [*_parts(links[here]), *ahead]
    return [*passed, here]
