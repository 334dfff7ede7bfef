"""Runs the fuzz targets under atheris, one after the other. It needs: pip install -e ".[dev,fuzz]"

python tests/fuzz                         every target, ten minutes each
python tests/fuzz items --seconds 60      one of them
python tests/fuzz items --replay FILE     one input that was a finding
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
# This folder's own modules must not hide others of their names.
sys.path[0] = str(TESTS)

from fuzz import TARGETS, mutation  # noqa: E402

_STATUS = re.compile(r"#(\d+)\s+\w+\s+cov: (\d+)")


def fuzz(name, scratch, out, seconds):
    """libFuzzer ends the process, so each target has one of its own."""
    import atheris

    with atheris.instrument_imports(include=["agent_comm"], enable_loader_override=False):
        module = importlib.import_module(f"fuzz.{name}")
        with module.target(scratch) as (seeds, check):
            for number, seed in enumerate(seeds):
                (out / "corpus" / f"seed-{number}").write_bytes(seed)
                # Whatever is imported late is then instrumented too.
                check(seed)
            flags = [f"-max_total_time={seconds}", "-max_len=16384", "-timeout=60", f"-artifact_prefix={out}/"]
            # atheris binds the name Mutate anew once it starts.
            mutator = mutation.Mutator(seeds, lambda *given: atheris.Mutate(*given), getattr(module, "WORDS", ()))
            atheris.Setup([name, *flags, str(out / "corpus")], check, custom_mutator=mutator)
            atheris.Fuzz()


def run(name, out, seconds):
    (out / "corpus").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, (out / "log").open("w") as log:
        command = [sys.executable, __file__, name, f"--seconds={seconds}", f"--out={out}", f"--scratch={scratch}"]
        before = sum(os.times()[2:4])
        failed = subprocess.run(command, stdout=log, stderr=log).returncode
    statuses = _STATUS.findall((out / "log").read_text(errors="replace"))
    runs, edges = map(int, statuses[-1]) if statuses else (0, 0)
    verdict = f"FAILED, see {out / 'log'}" if failed or not runs else "nothing found"
    used = sum(os.times()[2:4]) - before
    print(f"{name}: {runs:,} executions in {used:.0f} s of processor time, {edges:,} edges: {verdict}", flush=True)
    return bool(runs and not failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--out", type=Path, default=TESTS.parent / "build" / "fuzz", help="for corpus, log, findings")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one target on this input, without atheris")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if set(given.targets) - set(TARGETS) or (given.replay and len(given.targets) != 1):
        parser.error(f"The targets are: {', '.join(TARGETS)}. --replay takes one.")
    for variable in [name for name in os.environ if name.startswith("AGENT_COMM_")]:
        del os.environ[variable]
    if given.scratch:
        fuzz(given.targets[0], given.scratch, given.out, given.seconds)
    elif given.replay:
        module = importlib.import_module(f"fuzz.{given.targets[0]}")
        with tempfile.TemporaryDirectory() as scratch, module.target(Path(scratch)) as (_, check):
            check(given.replay.read_bytes())
    else:
        passed = [run(name, given.out / name, given.seconds) for name in given.targets or TARGETS]
        sys.exit(not all(passed))


main()
