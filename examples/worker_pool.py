"""A pool of workers: it starts three processes, and shares out numbers for them to factor.

python examples/worker_pool.py 360 1001 600851475143

A worker is any agent that has the pool's capability, so `work` could as well run on other devices of the mesh.
"""

import contextlib
import multiprocessing
import sys
import uuid

from agent_comm import AgentCommError, Client

WORKERS = 3


def factors(number: int) -> list[int]:
    if not 2 <= number <= 10**14:
        raise ValueError("Give a number from 2 to 10^14.")
    found, divisor = [], 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            found.append(divisor)
            number //= divisor
    return [*found, number]


def work(name: str) -> None:
    """The pool gives a worker one task at a time. If its process dies, the task goes to another."""
    with contextlib.suppress(KeyboardInterrupt), Client(name, capabilities=["factor"]) as worker:
        while True:
            for task in worker.poll(wait=30):
                try:
                    if not task.notice:
                        worker.reply(task, " x ".join(map(str, factors(int(task.body)))), idempotency_key=task.id)
                except (ValueError, AgentCommError) as error:
                    worker.nack(task.id, str(error))
                else:
                    worker.ack(task.id)


def main(numbers: list[str]) -> int:
    # Daemons end with this program. They are spawned, since a forked process must not inherit an open database.
    for index in range(1, WORKERS + 1):
        multiprocessing.get_context("spawn").Process(target=work, args=[f"factorer-{index}"], daemon=True).start()
    failed = False
    with Client("planner") as planner:
        # The tasks wait for the workers, and a warning says so if none has registered yet.
        # Without a new key, a second run would be given the first one's results.
        for result in planner.map("pool:factor", numbers, timeout=120, idempotency_key=uuid.uuid4().hex):
            if result.error:
                failed = True
                print(f"{result.task} failed: {result.error}")
            else:
                print(f"{result.task} = {result.body} (by {result.from_agent})")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else "Give some numbers to factor.")
