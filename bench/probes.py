"""The programs that are measured. A probe runs one of them once, and returns its figures."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

ROOT = Path(__file__).resolve().parent.parent
OUTPUT = ROOT / "build/bench"
WEFT_BENCH = ROOT / "build/release/weft_bench"
CONDA = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weft/conda"
TIME_LIMIT = 300
UCX_IN_GUEST = {"UCX_TLS": "rc_v,ud_v", "UCX_NET_DEVICES": "rxe0:1", "UCX_IB_GID_INDEX": "1"}

# A line of results for each size, as weft_bench prints them.
Figures = list[dict[str, float]]

# mpirun listens on every interface that it can see.
LOOPBACK_ONLY = ("unshare", "--map-root-user", "--net",
                 "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


class ProbeError(Exception):
    """A program is missing, failed, or did not measure what it was asked to."""


class Probe(Protocol):
    @property
    def label(self) -> str: ...

    def run(self, seconds: float) -> Figures: ...


def start(command: Sequence[object], variables: Mapping[str, str]) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(
            [str(word) for word in command], env={**os.environ, **variables}, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise ProbeError(f"cannot run {command[0]}: {error.strerror}") from error


def stop(process: "subprocess.Popen[str]") -> None:
    """Asks first, so that mpirun takes its ranks along."""
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()


def execute(command: Sequence[object], variables: Mapping[str, str]) -> tuple[str, str]:
    """Returns the standard output and standard error of a command that succeeded."""
    process, text = start(command, variables), " ".join(map(str, command))
    try:
        output, errors = process.communicate(timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired as error:
        raise ProbeError(f"{text} did not end within {TIME_LIMIT} s") from error
    finally:
        stop(process)
    if process.returncode:
        raise ProbeError(f"{text} ended with status {process.returncode}:\n{errors[-1500:]}")
    return output, errors


def conda(name: str) -> Path:
    if not (CONDA / name / "lib").is_dir():
        raise ProbeError(f"{CONDA / name} is missing: ./dev bench installs it with micromamba")
    return CONDA / name


@cache
def compiled(source: str, name: str, *flags: str) -> Path:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    execute(["cc", "-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE", ROOT / "bench" / source,
             "-o", OUTPUT / name, *flags], {})
    return OUTPUT / name


def build_for_guests() -> None:
    """Done before the guest boots, where the compiler would be slow."""
    compiled("count_verbs.c", "count-verbs.so", "-shared", "-fPIC")
    compiled("keep_mapped.c", "keep-mapped.so", "-shared", "-fPIC")
    compiled("still_clock.c", "still-clock.so", "-shared", "-fPIC")
    compiled("raw_write.c", "raw-write", "-pthread", "-libverbs")
    ucx = conda("openmpi")
    compiled("ucx_step.c", "ucx-step", f"-I{ucx}/include", f"-L{ucx}/lib", f"-Wl,-rpath,{ucx}/lib",
             "-lucp", "-lucs")


def flow_limit() -> list[str]:
    preload = compiled("limit_flows.c", "limit-flows.so", "-shared", "-fPIC")
    return ["env", f"LD_PRELOAD={preload}"]


@dataclass(frozen=True)
class Provider:
    label: str
    name: str
    transport: str
    # From conda-forge, or else whichever the system has.
    libfabric_2: bool = True
    settings: tuple[tuple[str, str], ...] = ()

    def variables(self) -> dict[str, str]:
        variables = {"FI_PROVIDER": self.name, "FI_WEFT_TRANSPORTS": self.transport,
                     "FI_PROVIDER_PATH": str(WEFT_BENCH.parent / ".libs"), **dict(self.settings)}
        if self.libfabric_2:
            variables["LD_LIBRARY_PATH"] = str(conda("libfabric") / "lib")
        if self.name == "verbs;ofi_rxm":
            # Its default asks for a longer CQ than Soft-RoCE allows.
            variables["FI_UNIVERSE_SIZE"] = "8"
        return variables

    def bench(self, arguments: Sequence[str], wrapper: Sequence[str] = ()) -> tuple[Figures, str]:
        if self.transport == "tcp":
            wrapper = [*LOOPBACK_ONLY, *wrapper]
        output, errors = execute([*wrapper, WEFT_BENCH, "--json", "-p", self.name, *arguments],
                                 self.variables())
        report = json.loads(output)
        if report["provider"] != self.name or (self.libfabric_2 and report["libfabric"] != "2.6"):
            raise ProbeError(f"meant to run {self.label}, but ran {report['provider']} "
                             f"under libfabric {report['libfabric']}")
        return report["results"], errors


@dataclass(frozen=True)
class Bench:
    """A test of weft_bench. Each size gets a share of the round's time; none means untimed."""

    provider: Provider
    arguments: str
    share: float = 1
    variant: str = ""
    limits_flows: bool = False

    @property
    def label(self) -> str:
        return self.variant or self.provider.label

    def run(self, seconds: float) -> Figures:
        duration = ["-t", f"{max(seconds * self.share, 0.001):f}"] if self.share else []
        return self.provider.bench([*self.arguments.split(), *duration],
                                   flow_limit() if self.limits_flows else ())[0]


def callgrind(profile: str, stops_clock: bool = False) -> list[str]:
    """The test pauses between polls, so weft's agent would do some of the work, uncounted.

    Asynchronous progress is therefore off, or else the clock stops, so that nobody is woken.
    """
    preload = f"LD_PRELOAD={OUTPUT / 'keep-mapped.so'}"
    settings = ([f"{preload}:{OUTPUT / 'still-clock.so'}"] if stops_clock
                else [preload, "FI_WEFT_ASYNC_PROGRESS=no"])
    return ["env", *settings, "FI_LOG_LEVEL=warn", str(conda("valgrind") / "bin/valgrind"),
            "--tool=callgrind", "--toggle-collect=counted_*", "--zero-before=start_counting*",
            f"--callgrind-out-file={profile}"]


def with_instructions(figures: dict[str, float], profile: str) -> Figures:
    total = re.search(r"^(?:summary|totals): ([1-9]\d*)", profile, re.MULTILINE)
    if not total:
        raise ProbeError("callgrind counted nothing: is the program stripped?")
    return [{**figures, "instructions": int(total[1]) / figures["messages"]}]


@dataclass(frozen=True)
class Instructions:
    """User-space instructions for one message, or one read."""

    provider: Provider
    test: str = "step"
    stops_clock: bool = False

    @property
    def label(self) -> str:
        return self.provider.label

    def run(self, seconds: float) -> Figures:
        with tempfile.NamedTemporaryFile("r") as profile:
            (figures,), errors = self.provider.bench(
                self.test.split(), callgrind(profile.name, self.stops_clock))
            if "no registration cache" in errors:
                raise ProbeError(f"{self.label} ran without its registration cache:\n{errors}")
            return with_instructions(figures, profile.read())


@dataclass(frozen=True)
class UcxInstructions:
    """The same for an 8 B message over UCX."""

    label: str = "UCX"

    def run(self, seconds: float) -> Figures:
        with tempfile.NamedTemporaryFile("r") as profile:
            output, _ = execute([*callgrind(profile.name), OUTPUT / "ucx-step"],
                                {**UCX_IN_GUEST, "UCX_MEM_EVENTS": "no"})
            return with_instructions(json.loads(output[output.index("{"):]), profile.read())


@dataclass(frozen=True)
class VerbsCounts:
    """What both ranks together ask of the device for each message, receipts included."""

    provider: Provider
    arguments: str

    @property
    def label(self) -> str:
        return self.provider.label

    def run(self, seconds: float) -> Figures:
        # A long run, so that the signals around its batches hardly count.
        (figures,), errors = self.provider.bench(
            [*self.arguments.split(), "-t", f"{8 * seconds:f}"],
            ["env", f"LD_PRELOAD={OUTPUT / 'count-verbs.so'}"])
        ranks = [json.loads(text) for text in re.findall(r"^verbs: (.*)", errors, re.MULTILINE)]
        if len(ranks) != 2 or not all(rank["doorbells"] for rank in ranks):
            raise ProbeError(f"{self.label} was not seen to call ibv_post_send in both ranks")
        return [{key: sum(rank[key] for rank in ranks) / figures["messages"] for key in ranks[0]}]


def is_listening(port: int) -> bool:
    return bool(execute(["ss", "-Hltn", f"sport = :{port}"], {})[0])


def run_pair(command: Sequence[object], port: int, variables: Mapping[str, str]) -> str:
    """Runs a server and its client on a CPU each, and returns the client's output."""
    server = start(["taskset", "-c", 1, *command, "-p", port], variables)
    deadline = time.monotonic() + TIME_LIMIT
    try:
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                stop(server)
                raise ProbeError(f"{command[0]} did not listen:\n{server.communicate()[1]}")
            time.sleep(0.1)
        return execute(["taskset", "-c", 0, *command, "-p", port, "127.0.0.1"], variables)[0]
    finally:
        stop(server)
        server.wait()


@dataclass(frozen=True)
class UcxOnHost:
    """A test of ucx_perftest, which sends about so many messages in a second."""

    test: str
    per_second: float
    label: str = "ucx_perftest"
    transport: str = "sm"
    size: int = 8

    def run(self, seconds: float) -> Figures:
        count = max(int(seconds * self.per_second), 10)
        command = shlex.join([str(conda("openmpi") / "bin/ucx_perftest"), "-t", self.test, "-s",
                              str(self.size), "-f", "-v", "-n", str(count), "-w", str(count // 5)])
        first, second = sorted(os.sched_getaffinity(0))[:2]
        output, _ = execute([*LOOPBACK_ONLY, "sh", "-c", f"""
            taskset -c {second} {command} >/dev/null &
            until [ "$(ss -Hltn)" ] || ! kill -0 $!; do sleep 0.02; done
            taskset -c {first} {command} 127.0.0.1 && wait"""],
                            {"UCX_TLS": f"{self.transport},self"})
        each_us = ucx_time(output)
        return [{"bytes": self.size, "mean_us": each_us, "per_second": 1e6 / each_us,
                 "mb_per_second": self.size / each_us}]


@dataclass(frozen=True)
class RawSocketLatency:
    label: str = "bare socket"

    def run(self, seconds: float) -> Figures:
        program = compiled("raw_socket.c", "raw-socket")
        return [json.loads(execute([*LOOPBACK_ONLY, program, seconds], {})[0])]


def ucx_time(output: str) -> float:
    # Iterations; the median, recent and overall times; and likewise bandwidths and rates.
    line = re.search(r"^ *\d+,[\d.]+,[\d.]+,([\d.]+),.*,(\d+)\s*$", output, re.MULTILINE)
    if not line:
        raise ProbeError(f"ucx_perftest printed no result:\n{output}")
    # The time has three decimals, and the rate is exact.
    return 1e6 / int(line[2])


def guest_round_trips(seconds: float) -> int:
    """For the tools that take a count and no time. A round trip there lasts about 0.3 ms."""
    return max(int(seconds / 3e-4), 20)


@dataclass(frozen=True)
class RawVerbsLatency:
    label: str = "raw verbs"

    def run(self, seconds: float) -> Figures:
        output = run_pair(["ib_send_lat", "-d", "rxe0", "-x", 1, "-F", "-s", 8,
                           "-n", guest_round_trips(seconds)], 18515, {})
        # Bytes, iterations, and the least, greatest, typical and mean times.
        line = re.search(r"^ *8(?:\s+[\d.]+){4}\s+([\d.]+)", output, re.MULTILINE)
        if not line:
            raise ProbeError(f"ib_send_lat printed no result:\n{output}")
        return [{"bytes": 8, "mean_us": float(line[1])}]


@dataclass(frozen=True)
class RawWriteLatency:
    label: str = "raw write + read"

    def run(self, seconds: float) -> Figures:
        return [json.loads(execute([OUTPUT / "raw-write", seconds], {})[0])]


@dataclass(frozen=True)
class BetweenGuests:
    """Bandwidth from the second of two guests, whose rails have these queueing disciplines."""

    label: str
    setting: tuple[str, str]
    disciplines: tuple[str, ...]

    def run(self, seconds: float) -> Figures:
        provider = Provider("weft", "weft", "verbs", settings=(self.setting,))
        shaping = [f"tc qdisc replace dev eth{rail} root {discipline}"
                   for rail, discipline in enumerate(self.disciplines)]
        serving = shlex.join(["env", *map("=".join, provider.variables().items()),
                              str(WEFT_BENCH), "--listen", "node1:7500"])
        server = start([ROOT / "test/mpi/remote-shell", "node1", " && ".join([*shaping, serving])],
                       {})
        try:
            return provider.bench(["bandwidth", "-s", "1M", "-w", "2", "-t", f"{8 * seconds:f}",
                                   "--connect", "node1:7500"])[0]
        finally:
            stop(server)


@dataclass(frozen=True)
class UcxLatency:
    label: str = "UCX"

    def run(self, seconds: float) -> Figures:
        output = run_pair(
            [conda("openmpi") / "bin/ucx_perftest", "-t", "tag_lat", "-s", 8, "-w", 100, "-f", "-v",
             "-n", guest_round_trips(seconds)], 13337, UCX_IN_GUEST)
        return [{"bytes": 8, "mean_us": ucx_time(output)}]
