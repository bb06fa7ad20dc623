"""Measures rows in one Soft-RoCE guest, where this module runs again and prints JSON lines."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from .compare import Measurement, measure
from .probes import ROOT, build_for_guests
from .rows import ROWS, Row

MARK = "bench: "
SECONDS_PER_ROW = 600

# How the rows of each group are run. Of two guests, the first measures and the second serves it.
GUESTS: dict[str, list[object]] = {"guest": [], "rails": ["-2", "-r", ROOT / "test/mpi/pair"]}


def measure_in_guest(rows: Sequence[Row], rounds: int, seconds: float,
                     tell: Callable[[str], None]) -> Iterator[Measurement]:
    if not rows:
        return
    build_for_guests()
    tell("booting the guest")
    command = [ROOT / "test/rig/guest", "-t", SECONDS_PER_ROW * len(rows), *GUESTS[rows[0].group],
               sys.executable, "-B", "-m", __name__, rounds, seconds, *map(ROWS.index, rows)]
    missing, chatter = len(rows), ""
    with subprocess.Popen([str(word) for word in command], cwd=ROOT, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as guest:
        for line in guest.stdout or ():
            if not line.startswith(MARK):
                chatter += line
            elif isinstance(message := json.loads(line.removeprefix(MARK)), str):
                tell(message)
            else:
                missing -= 1
                yield Measurement(**message)
    for _ in range(missing):
        yield Measurement(error=f"the guest ended early:\n{chatter[-1500:]}")


def send(message: object) -> None:
    print(MARK + json.dumps(message), flush=True)


def serve(rounds: str, seconds: str, *indices: str) -> None:
    if "JOB" not in os.environ:
        sys.exit("This runs only inside the guest; use ./dev bench.")
    # libfabric searches the kernel's symbols for GPU support whenever it starts, and under
    # emulation that takes longer than a round.
    subprocess.run(["mount", "--bind", "/dev/null", "/proc/kallsyms"], check=True)
    rows = [ROWS[int(index)] for index in indices]
    for measurement in measure(rows, int(rounds), float(seconds), send):
        send(asdict(measurement))


if __name__ == "__main__":
    serve(*sys.argv[1:])
