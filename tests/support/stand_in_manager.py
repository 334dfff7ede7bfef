"""Plays systemctl, journalctl, launchctl or schtasks: python stand_in_manager.py STATE PROGRAM ARGUMENT...

It reads a service's file by that manager's own rules, with no code of the product's, and really starts the command,
in the bare environment that the manager would give it. A call that it does not know fails.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path


def systemd_words(value):
    """Specifiers, then quotes and escapes. A specifier other than %% is one that got in by mistake."""
    value = re.sub("%(.?)", lambda match: "%" if match[1] == "%" else "<specifier>", value)
    words = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', value)
    return [re.sub(r"\\(.)", r"\1", quoted or bare) for quoted, bare in words]


def read_unit(text):
    """The command, its folder and its variables."""
    settings = re.findall(r"^(\w+)=(.*?)\s*$", text.replace("\\\n", " "), re.MULTILINE)
    program, *arguments = systemd_words(dict(settings)["ExecStart"])
    arguments = [re.sub(r"\$(\$|\{\w+\})|^\$\w+$", lambda m: "$" * (m[1] == "$"), word) for word in arguments]
    variables = dict(w.split("=", 1) for key, value in settings if key == "Environment" for w in systemd_words(value))
    return [program, *arguments], dict(settings).get("WorkingDirectory", "/").replace("%%", "%"), variables


def read_task(data):
    from xml.etree import ElementTree

    assert data.startswith(b"\xff\xfe"), "schtasks wants UTF-16"
    task = ElementTree.fromstring(data)
    line = f"{task.findtext('.//{*}Command')} {task.findtext('.//{*}Arguments')}"
    line = re.sub(r"%[^%]+%|\$\(Arg\d+\)", "<expanded>", line)
    assert '\\"' not in line, "a backslash before a quote escapes it"
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', line)], "/", {}


def pid_in(path):
    with contextlib.suppress(OSError):
        pid = int(path.read_text())
        state = subprocess.run(["/bin/ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
        return pid if state.strip()[:1] not in ("", "Z") else 0
    return 0


def stop(path):
    if pid := pid_in(path):
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
        while pid_in(path):
            time.sleep(0.05)
    path.unlink(missing_ok=True)


def launch(name, command, folder, variables, log):
    environment = {"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin", **variables}
    with open(log, "ab") as file:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    (STATE / f"{name}.pid").write_text(str(process.pid))
    return process


def restart_unit(name):
    stop(STATE / f"{name}.pid")
    command, folder, variables = read_unit((STATE / f"{name}.loaded").read_text())
    address = STATE / str(os.getpid())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(address))
        notices.settimeout(0.1)
        process = launch(name, command, folder, variables | {"NOTIFY_SOCKET": str(address)}, STATE / f"{name}.journal")
        while process.poll() is None:
            with contextlib.suppress(TimeoutError):
                if notices.recv(100) == b"READY=1":
                    return
    sys.exit(f"Job for {name} failed because the control process exited with error code.")


def systemctl(*words):
    match words:
        case ["--user", "show-environment"] | ["--user", "reset-failed", _]:
            pass
        case ["--user", "daemon-reload"]:
            for unit in Path.home().glob(".config/systemd/user/*.service"):
                (STATE / f"{unit.name}.loaded").write_bytes(unit.read_bytes())
        case ["--user", "enable", name]:
            (STATE / f"{name}.enabled").touch()
        case ["--user", "is-enabled", name]:
            sys.exit(not (STATE / f"{name}.enabled").exists())
        case ["--user", "restart", name]:
            restart_unit(name)
        case ["--user", "disable", "--now", name]:
            stop(STATE / f"{name}.pid")
            (STATE / f"{name}.enabled").unlink(missing_ok=True)
        case ["--user", "show", "--property=MainPID", "--value", name]:
            print(pid_in(STATE / f"{name}.pid"))
        case _:
            sys.exit(f"unknown: {words}")


def journalctl(flag, name, *_):
    assert flag == "--user-unit"
    print((STATE / f"{name}.service.journal").read_text())


def launchctl(*words):
    import plistlib

    domain, _, name = words[1].removeprefix("gui/").partition("/")
    assert domain == str(os.getuid())
    match words:
        case ["print" | "bootout", _] if name and not (STATE / f"{name}.pid").exists():
            sys.exit("Could not find service")
        case ["print", _]:
            pid = pid_in(STATE / f"{name}.pid")
            print(f"\tstate = running\n\tpid = {pid}" if pid else "\tstate = not running")
        case ["enable", _]:
            pass
        case ["bootout", _]:
            stop(STATE / f"{name}.pid")
        case ["bootstrap", _, path]:
            agent = plistlib.loads(Path(path).read_bytes())
            if (STATE / f"{agent['Label']}.pid").exists():
                sys.exit("Bootstrap failed: 5: Input/output error")
            keys = ("Label", "ProgramArguments", "WorkingDirectory", "EnvironmentVariables", "StandardErrorPath")
            launch(*(agent[key] for key in keys))
        case _:
            sys.exit(f"unknown: {words}")


def schtasks(*words):
    match words:
        case ["/Query", "/?"]:
            pass
        case ["/Create", "/TN", name, "/XML", path, "/F"]:
            (STATE / f"{name}.task").write_bytes(Path(path).read_bytes())
        case [_, "/TN", name, *_] if not (STATE / f"{name}.task").exists():
            sys.exit("FEHLER: Das System kann die angegebene Datei nicht finden.")
        case ["/Query", "/TN", _] | ["/Change", "/TN", _, "/DISABLE"]:
            pass
        case ["/Run", "/TN", name]:
            if not pid_in(STATE / f"{name}.pid"):
                launch(name, *read_task((STATE / f"{name}.task").read_bytes()), os.devnull)
        case ["/End", "/TN", name]:
            stop(STATE / f"{name}.pid")
        case ["/Delete", "/TN", name, "/F"]:
            (STATE / f"{name}.task").unlink()
        case _:
            sys.exit(f"unknown: {words}")


if __name__ == "__main__":
    STATE = Path(sys.argv[1])
    if (STATE / "down").exists():
        sys.exit("Failed to connect to bus: No medium found")
    globals()[sys.argv[2]](*sys.argv[3:])
