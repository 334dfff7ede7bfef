"""Homes whose spool starts as a copy of an empty one, since running the migrations takes longer than most tests."""

import atexit
import shutil
import tempfile
import time
from functools import cache

from agent_comm.node.bootstrap import open_spool
from agent_comm.node.home import Home
from agent_comm.node.settings import Settings
from agent_comm.node.spool.database import Spool


@cache
def empty_spool():
    """The file as the migrations leave it. It belongs to no node yet, so each copy gets its own keys."""
    home = Home(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, home.path)
    Spool(home, Settings()).close()
    return home.spool


def open_home(folder, clock=time.time):
    """Opens the spool of a home, which is made if it is new."""
    home = Home(folder)
    home.create()
    if not home.spool.exists():
        shutil.copy(empty_spool(), home.spool)
    return open_spool(home, clock)
