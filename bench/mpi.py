"""Two ranks of an MPI on one host. Each way leaves it no other, so it cannot fall back."""

import json
import re
from dataclasses import dataclass

from .probes import LOOPBACK_ONLY, Figures, ProbeError, Provider, compiled, conda, execute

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
        prefix = conda(self.mpi)
        program = compiled("mpi_bench.c", f"{self.mpi}-bench", f"-I{prefix}/include",
                           f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi")
        ways = TCP_WAYS if self.transport == "tcp" else WAYS[self.mpi]
        launcher, *options = f"{LAUNCHERS[self.mpi]} {ways[self.label]}".split()
        provider = self.label if self.label.endswith("ofi_rxm") else "weft"
        output, errors = execute(
            [*LOOPBACK_ONLY, prefix / "bin" / launcher, *options, "-n", 2, program, self.test,
             ",".join(map(str, self.sizes)), seconds * self.share],
            {**Provider(provider, provider, self.transport, libfabric_2=False).variables(),
             "UCX_TLS": self.transport.replace("shm", "sm") + ",self", "FI_WEFT_STATS": "yes"})
        is_carried = re.search(f": {self.transport}, [a-z-]+: sent [1-9]", errors)
        if (self.label == "weft") != bool(is_carried):
            raise ProbeError(f"weft's statistics do not fit a run over {self.label}:\n{errors}")
        figures: Figures = json.loads(output[output.index('{"results"'):])["results"]
        return figures
