"""Config files that are one file under several names, by symbolic or hard links. It only reads."""

import os
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path

from agent_comm.hooks import clients
from agent_comm.install import config_files
from agent_comm.install.config_files import ConfigFile
from agent_comm.install.launch import Launch

REMEDY = "Make them separate files."


def identity(path: Path) -> Hashable:
    """What is the same for all the names of one file, also of one that is not there yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_nlink > 1 else os.path.realpath(path)


def aliases(launch: Launch) -> Iterator[tuple[ConfigFile, ConfigFile]]:
    """Each of a client's files with each file of another client that is the same one."""
    others = [replace(launch, client=name) for name in clients.CLIENTS if name != launch.client]
    theirs = [(identity(file.path), file) for other in others for file in config_files.of(other)]
    for ours in config_files.of(launch):
        own = identity(ours.path)
        yield from ((ours, file) for other, file in theirs if other == own)


def share_server(ours: ConfigFile, other: ConfigFile) -> bool:
    """Whether two clients that have one file would both start the entry in it."""
    return ours.servers is not None and ours.servers == other.servers


def conflict(launch: Launch) -> str | None:
    """Why a file that a client shares with another cannot serve both, if it cannot."""
    for ours, other in aliases(launch):
        both = f"{ours.path} and {other.client}'s {other.path} are one file"
        if ours.hooks.keys() & other.hooks.keys():
            return f"{both}, so each client would run the other's hooks."
        if share_server(ours, other) and (ours.hooks or other.hooks):
            hooked = ours.client if ours.hooks else other.client
            return f"{both}, and {hooked} keeps its hooks there, which need a server entry that is its own."
    return None
