"""Job objects, which are to Windows what process groups are elsewhere. No descendant can leave its job."""

import asyncio
import contextlib
import sys
import weakref

import psutil
import pywintypes
import win32api
import win32con
import win32job

assert sys.platform == "win32"

# A program starts so, or it could have children before it is in its job.
SUSPENDED = win32con.CREATE_SUSPENDED

# A job's handle is closed with its object.
_jobs: weakref.WeakKeyDictionary[asyncio.subprocess.Process, object] = weakref.WeakKeyDictionary()


def enclose(process: asyncio.subprocess.Process, *, ends_with_bridge: bool) -> None:
    """Puts a suspended program into a job of its own, and lets it run. Raises OSError, having ended it."""
    try:
        job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
        if ends_with_bridge:
            limits = win32job.QueryInformationJobObject(job, kind)
            limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(job, kind, limits)
        rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
        win32job.AssignProcessToJobObject(job, win32api.OpenProcess(rights, False, process.pid))
        psutil.Process(process.pid).resume()
    except (pywintypes.error, psutil.Error) as error:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        raise OSError(0, f"Windows refused it a job object ({error})") from None
    _jobs[process] = job


def end(process: asyncio.subprocess.Process) -> None:
    """Ends the program and all that it started."""
    win32job.TerminateJobObject(_jobs[process], 1)
