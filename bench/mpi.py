"""Two ranks of an MPI on one host. Each way leaves it no other, so it cannot fall back."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .probes import (LOOPBACK_ONLY, WEFT_BENCH, Figures, ProbeError, Provider, compiled, conda,
                     execute)

LAUNCHERS = {
    "openmpi": "mpirun --bind-to hwthread --map-by :hwtcpus --allow-run-as-root",
    "mpich": "mpiexec -bind-to hwthread -hosts localhost -localhost localhost",
}

# The launcher's options for each way to carry the traffic, with weft first.
WAYS = {
    "openmpi": {
        "weft": "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include weft --mca btl self",
        "UCX": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self",
        "sm": "--mca pml ob1 --mca btl self,sm",
    },
    # NOLOCAL, which is not for real jobs, forces the traffic within a host through the netmod.
    "mpich": {
        "weft": "-genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1",
        "UCX": "-genv MPIR_CVAR_CH4_NETMOD ucx -genv MPIR_CVAR_NOLOCAL 1",
        "shm": "-genv MPIR_CVAR_CH4_NETMOD ucx -genv MPIR_CVAR_NOLOCAL 0",
    },
}

TCP_WAYS = {
    "weft": WAYS["openmpi"]["weft"],
    "Open MPI's tcp": "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo",
    "UCX": WAYS["openmpi"]["UCX"],
    # Without rxm, that provider fails in Open MPI's fi_enable.
    "tcp;ofi_rxm": WAYS["openmpi"]["weft"].replace("weft", "tcp;ofi_rxm"),
}


# What users get: an MPI as it comes, and the same after the eval of weft_info --env.
DEFAULTS, SELECTED = "defaults", "weft_info --env"

# A stand-in for the fastest provider that there could be; see floor.c.
FLOOR = "one cache line"


def options_for(mpi: str, label: str, transport: str) -> str:
    if label in (DEFAULTS, SELECTED):
        return ""
    if label == FLOOR:
        preload = compiled("floor.c", "floor.so", "-shared", "-fPIC")
        return f"{WAYS[mpi]['weft']} -x LD_PRELOAD={preload}"
    return (TCP_WAYS if transport == "tcp" and mpi == "openmpi" else WAYS[mpi])[label]


def built(mpi: str, source: str) -> Path:
    prefix = conda(mpi)
    return compiled(source, f"{mpi}-{source[:-2]}", f"-I{prefix}/include", f"-L{prefix}/lib",
                    f"-Wl,-rpath,{prefix}/lib", "-lmpi")


def launch(mpi: str, options: str, source: str, arguments: Sequence[object],
           variables: Mapping[str, str], selects_weft: bool) -> tuple[Figures, str]:
    """Returns the figures, and the standard error."""
    prefix, program = conda(mpi), built(mpi, source)
    launcher, *words = f"{LAUNCHERS[mpi]} {options}".split()
    selection = ["sh", "-c", 'eval "$("$0" --env)" && exec "$@"', WEFT_BENCH.parent / "weft_info"]
    output, errors = execute([*LOOPBACK_ONLY, *(selection if selects_weft else ()),
                              prefix / "bin" / launcher, *words, "-n", 2, program, *arguments],
                             variables)
    return json.loads(output[output.index('{"results"'):])["results"], errors


def variables_for(label: str, transport: str) -> dict[str, str]:
    if label == DEFAULTS:
        return {"FI_PROVIDER_PATH": ""}
    provider = label if label.endswith("ofi_rxm") else "weft"
    variables = Provider(provider, provider, transport, libfabric_2=False).variables()
    if label == SELECTED and transport == "shm":
        del variables["FI_WEFT_TRANSPORTS"]
    return {**variables, "UCX_TLS": transport.replace("shm", "sm") + ",self",
            "FI_WEFT_STATS": "yes"}


def check_carrier(mpi: str, label: str, transport: str, errors: str) -> None:
    """Once selected, weft leaves a host's traffic to MPICH's own shared memory."""
    if (mpi, label) == ("mpich", SELECTED):
        fits = ":weft:" in errors
    else:
        is_carried = re.search(f": {transport}, [a-z-]+: sent [1-9]", errors)
        fits = (label in ("weft", SELECTED, FLOOR)) == bool(is_carried)
    if not fits:
        raise ProbeError(f"weft's statistics do not fit a run over {label}:\n{errors}")


@dataclass(frozen=True)
class Mpi:
    """A test of mpi_bench.c. Each size gets a share of the round's time."""

    mpi: str
    label: str
    test: str
    sizes: tuple[int, ...]
    share: float = 1
    transport: str = "shm"

    def run(self, seconds: float) -> Figures:
        return run_in_turns([self], seconds)[0]

    def run_between(self, pipes: str, next_pipes: str, seconds: float) -> Figures:
        figures, errors = launch(
            self.mpi, options_for(self.mpi, self.label, self.transport), "mpi_bench.c",
            [self.test, ",".join(map(str, self.sizes)), seconds * self.share, pipes, next_pipes],
            variables_for(self.label, self.transport), self.label == SELECTED)
        check_carrier(self.mpi, self.label, self.transport, errors)
        return figures


def open_pipe(path: str) -> int:
    os.mkfifo(path)
    return os.open(path, os.O_RDWR)


def run_in_turns(jobs: Sequence[Mpi], seconds: float) -> list[Figures]:
    """Runs the jobs side by side. They take turns on the cores, as mpi_bench.c describes."""
    for job in jobs:
        built(job.mpi, "mpi_bench.c")
        options_for(job.mpi, job.label, job.transport)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(jobs)) as pool:
        names = [f"{folder}/{number}" for number in range(len(jobs))]
        pipes = [open_pipe(f"{name}.{rank}") for name in names for rank in (0, 1)]
        try:
            for first in pipes[:2]:
                os.write(first, b"!")
            return list(pool.map(Mpi.run_between, jobs, names, names[1:] + names[:1],
                                 [seconds] * len(jobs)))
        finally:
            for pipe in pipes:
                os.close(pipe)


@dataclass(frozen=True)
class BusyPeer:
    """A test of mpi_busy.c."""

    mpi: str
    label: str
    test: str
    transport: str = "shm"
    settings: tuple[tuple[str, str], ...] = ()

    def run(self, seconds: float) -> Figures:
        figures, errors = launch(
            self.mpi, options_for(self.mpi, self.label, self.transport), "mpi_busy.c", [self.test],
            {**variables_for(self.label, self.transport), **dict(self.settings)},
            self.label == SELECTED)
        check_carrier(self.mpi, self.label, self.transport, errors)
        return figures
