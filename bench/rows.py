"""What is compared with what, and the targets."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .mpi import DEFAULTS, FLOOR, SELECTED, TCP_WAYS, WAYS, BusyPeer, Mpi
from .probes import (Bench, BetweenGuests, Instructions, Probe, Provider, RawSocketLatency,
                     RawVerbsLatency, RawWriteLatency, UcxInstructions, UcxLatency, UcxOnHost,
                     VerbsCounts)


@dataclass(frozen=True)
class Target:
    bound: float
    is_ceiling: bool

    def is_met_by(self, value: float) -> bool:
        return value <= self.bound if self.is_ceiling else value >= self.bound

    def __str__(self) -> str:
        return f"{'≤' if self.is_ceiling else '≥'} {self.bound:g}"


def at_most(bound: float) -> Target:
    return Target(bound, is_ceiling=True)


def at_least(bound: float) -> Target:
    return Target(bound, is_ceiling=False)


@dataclass(frozen=True)
class Row:
    """
    One figure of the subject, divided by that of each peer, or by itself if there are no peers.
    With several sizes, the worst counts. A row without a target is there for orientation.
    """

    name: str
    group: str
    figure: str
    target: Target | None
    subject: Probe
    peers: tuple[Probe, ...] = ()
    # For figures that repeat closely, or take long to get.
    most_rounds: int | None = None
    # The one size that counts, if not all do.
    size: int | None = None

    @property
    def probes(self) -> tuple[Probe, ...]:
        return (self.subject, *self.peers)


WEFT = Provider("weft", "weft", "shm")
SHM = Provider("shm 2.6", "shm", "shm")
SYSTEM_SHM = Provider("system's shm", "shm", "shm", libfabric_2=False)
WEFT_VERBS = Provider("weft", "weft", "verbs")
RXM = Provider("verbs;ofi_rxm 2.6", "verbs;ofi_rxm", "verbs")
WEFT_TCP = Provider("weft", "weft", "tcp")
TCP = Provider("tcp 2.6", "tcp", "tcp")

KIB, MIB = 1 << 10, 1 << 20
MPI_SIZES = tuple(8 << shift for shift in range(22))

# The powers of two from 8 B to 2 MiB, and the sizes halfway, which lie past each protocol switch.
SWEEP = ",".join(str(size << shift) for shift in range(18) for size in (8, 12)) + ",2M"

# The rows whose figures are drawn.
PLOTTED = ("sizes-latency", "sizes-bandwidth")


def on_host(name: str, figure: str, target: Target, arguments: str) -> Row:
    return Row(name, "host", figure, target, Bench(WEFT, arguments), (Bench(SHM, arguments),))


def host_rows() -> Iterator[Row]:
    yield on_host("latency-8", "mean_us", at_most(0.65), "latency -s 8")
    yield on_host("latency-16k", "mean_us", at_most(0.6), "latency -s 16K")
    yield on_host("rate-8", "per_second", at_least(2.5), "rate")
    yield on_host("bandwidth-64k", "mb_per_second", at_least(1.3), "bandwidth -s 64K")
    yield on_host("bandwidth-1m", "mb_per_second", at_least(1.5), "bandwidth -s 1M")
    yield on_host("match-1000", "mean_ns", at_most(0.1), "match --depths 1000")
    yield Row("ucx-latency-8", "host", "mean_us", at_most(0.85), Bench(WEFT, "latency -s 8"),
              (UcxOnHost("tag_lat", 2e6),))
    yield Row("ucx-rate-8", "host", "per_second", at_least(1.2), Bench(WEFT, "rate"),
              (UcxOnHost("tag_bw", 1e7),))
    yield Row("threads", "host", "per_second", at_least(1.8), Bench(WEFT, "threads --count 2"),
              (Bench(WEFT, "threads --count 1", variant="one thread"),))


def fresh(mpi: str, test: str, bound: float, sizes: tuple[int, ...] = MPI_SIZES) -> Row:
    share = 0.06 if len(sizes) > 1 else 1
    weft, *peers = (Mpi(mpi, way, test, sizes, share) for way in WAYS[mpi])
    return Row(f"{mpi}-{test}", "fresh", "mean_us", at_most(bound), weft, tuple(peers))


def at_size(row: Row, name: str, size: int, bound: float) -> Row:
    return replace(row, name=f"{row.name}-{name}", target=at_most(bound), size=size)


def fresh_rows() -> Iterator[Row]:
    latency, exchange = fresh("openmpi", "latency", 1.05), fresh("openmpi", "exchange", 1.05)
    yield from (latency, at_size(latency, "2k", 2 * KIB, 0.9),
                at_size(latency, "64k", 64 * KIB, 0.8), at_size(latency, "1m", MIB, 0.7))
    yield from (exchange, at_size(exchange, "16k", 16 * KIB, 0.9),
                at_size(exchange, "64k", 64 * KIB, 0.95))
    yield from (fresh("mpich", "latency", 1.05), fresh("mpich", "exchange", 1.05))
    yield from (fresh("mpich", "put", 1), fresh("mpich", "get", 1),
                fresh("mpich", "fetch-and-add", 1, (8,)))


def users_rows() -> Iterator[Row]:
    sizes = (8, 256, 4 * KIB, 64 * KIB, MIB, 4 * MIB)
    for mpi in "openmpi", "mpich":
        for test in ("latency", "exchange", "barrier", "allreduce", "broadcast", "all-to-all",
                     "halo", "put-and-read", "get", "fetch-and-add"):
            its_sizes = (8,) if test in ("barrier", "fetch-and-add") else sizes
            ours, theirs = (Mpi(mpi, way, test, its_sizes, 0.2) for way in (SELECTED, DEFAULTS))
            yield Row(f"users-{mpi}-{test}", "users", "mean_us", at_most(1.05), ours, (theirs,),
                      most_rounds=7)
    for test in "latency", "exchange":
        weft, floor, usual = (Mpi("openmpi", way, test, (8,)) for way in ("weft", FLOOR, DEFAULTS))
        yield Row(f"floor-{test}", "users", "mean_us", at_most(1.1), weft, (floor,))
        yield Row(f"floor-{test}-itself", "users", "mean_us", None, floor, (usual,))


def busy(name: str, figure: str, bound: float | None, probe: BusyPeer) -> Row:
    return Row(f"busy-{name}", "busy", figure, at_most(bound) if bound else None, probe,
               most_rounds=1)


def busy_rows() -> Iterator[Row]:
    operations = "send", "get", "put", "fetch-and-add"
    for transport in "shm", "tcp":
        probe = BusyPeer("openmpi", SELECTED, "nothing", transport)
        for test in operations:
            yield busy(f"{transport}-{test}", "wait_ms", 2, replace(probe, test=test))
        yield busy(f"{transport}-in-a-row", "times_as_long", 20,
                   replace(probe, test="fetch-and-adds"))
        yield busy(f"{transport}-receive", "extra_ms", 2,
                   replace(probe, test="receive", settings=(("FI_WEFT_SHM_DIRECT_COPY", "no"),)))
        yield busy(f"{transport}-alone", "percent_lost", 0.1, probe)
    for mpi, way in ("openmpi", DEFAULTS), ("mpich", "weft"), ("mpich", "UCX"), ("mpich", "shm"):
        for test in operations:
            yield busy(f"{mpi}-{way.lower()}-{test}", "wait_ms", None, BusyPeer(mpi, way, test))
    yield busy("mpich-weft-same-op", "wait_ms", None,
               BusyPeer("mpich", "weft", "fetch-and-add", settings=(("SAME_OP", "yes"),)))


def mpi_rows() -> Iterator[Row]:
    for name, figure, target, size in (("mpi-rate-8", "per_second", None, 8),
                                       ("mpi-bandwidth-1m", "mb_per_second", at_least(1.3), MIB)):
        weft, *peers = (Mpi("openmpi", way, "stream", (size,)) for way in WAYS["openmpi"])
        yield Row(name, "mpi", figure, target, weft, tuple(peers))


def over_tcp(name: str, figure: str, target: Target, arguments: str, *others: Probe) -> Row:
    return Row(f"tcp-{name}", "tcp", figure, target, Bench(WEFT_TCP, arguments),
               (Bench(TCP, arguments), *others))


def ucx_stream(size: int, per_second: float) -> Probe:
    return UcxOnHost("tag_bw", per_second, transport="tcp", size=size)


def tcp_rows() -> Iterator[Row]:
    yield Row("tcp-latency-8", "tcp", "mean_us", at_most(1.05), Bench(WEFT_TCP, "latency -s 8"),
              (RawSocketLatency(),))
    yield over_tcp("latency-16k", "mean_us", at_most(0.85), "latency -s 16K")
    yield over_tcp("rate-8", "per_second", at_least(10), "rate", ucx_stream(8, 2e5))
    yield over_tcp("bandwidth-64k", "mb_per_second", at_least(1.1), "bandwidth -s 64K",
                   ucx_stream(64 * KIB, 2e4))
    yield over_tcp("bandwidth-1m", "mb_per_second", at_least(1), "bandwidth -s 1M",
                   ucx_stream(MIB, 1e3))
    for size in "4K", "64K":
        yield over_tcp(f"rpc-{size.lower()}", "per_second", at_least(1.5), f"rpc -s {size} -w 16")
    ours, theirs = (Bench(provider, "bandwidth -s 1M -w 8", 2, limits_flows=True)
                    for provider in (WEFT_TCP, TCP))
    yield Row("tcp-limited-flows", "tcp", "mb_per_second", at_least(3.5), ours, (theirs,),
              most_rounds=5)
    for test in "latency", "exchange":
        weft, *peers = (Mpi("openmpi", way, test, MPI_SIZES, 0.06, "tcp") for way in TCP_WAYS)
        yield Row(f"tcp-openmpi-{test}", "tcp", "mean_us", at_most(1.05), weft, tuple(peers))
    yield Row("tcp-idle-1000", "tcp", "kib_per_idle_peer", at_most(4),
              Bench(WEFT_TCP, "latency -s 8 --idle 1000"), most_rounds=1)


def in_guest(name: str, figure: str, target: Target, arguments: str, share: float = 1) -> Row:
    return Row(name, "guest", figure, target, Bench(WEFT_VERBS, arguments, share),
               (Bench(RXM, arguments, share),))


def guest_rows() -> Iterator[Row]:
    yield Row("guest-instructions", "guest", "instructions", at_most(0.28),
              Instructions(WEFT_VERBS), (Instructions(RXM),), most_rounds=1)
    yield Row("guest-instructions-ucx", "guest", "instructions", None,
              Instructions(WEFT_VERBS), (UcxInstructions(),), most_rounds=1)
    yield Row("guest-instructions-peers", "guest", "instructions", at_most(1.15),
              Instructions(WEFT_VERBS, "step --peers 300 --count 4800"),
              (Instructions(replace(WEFT_VERBS, label="one peer")),), most_rounds=1)
    for size, count, bound in ("16K", 20, 0.6), ("1M", 8, 0.5):
        step = f"step -s {size} --count {count}"
        yield Row(f"guest-instructions-{size.lower()}", "guest", "instructions", at_most(bound),
                  Instructions(WEFT_VERBS, step), (Instructions(RXM, step),), most_rounds=1)
    latency = in_guest("guest-latency-8", "mean_us", at_most(0.9), "latency -s 8")
    yield latency
    yield replace(latency, name="guest-latency-others", target=None, most_rounds=3,
                  peers=(RawVerbsLatency(), UcxLatency()))
    yield in_guest("guest-rate-8", "per_second", at_least(1.0), "rate")
    yield in_guest("guest-rate-more", "per_second", at_least(4), "rate --more")
    # The emulated device would take seconds over a window of 64.
    yield in_guest("guest-bandwidth-1m", "mb_per_second", at_least(0.9), "bandwidth -s 1M -w 2")
    yield replace(in_guest("guest-pinned", "pinned_kib", at_most(0.08), "memory -n 32", share=0),
                  most_rounds=1)
    for name, arguments in ("latency", "latency -s 8"), ("rate", "rate"), ("more", "rate --more"):
        for figure in "work_requests", "doorbells", "completions":
            yield Row(f"guest-counts-{name}", "guest", figure, None,
                      VerbsCounts(WEFT_VERBS, arguments), (VerbsCounts(RXM, arguments),),
                      most_rounds=1)


def rma_rows() -> Iterator[Row]:
    # Level, within the noise of the guest.
    yield in_guest("guest-read-8", "mean_us", at_most(1.15), "read -s 8 -w 1")
    yield in_guest("guest-read-64k", "mean_us", at_most(1.15), "read -s 64K -w 1")
    yield Row("guest-write-8", "guest", "mean_us", at_most(1.15),
              Bench(WEFT_VERBS, "write -s 8 -w 1"), (RawWriteLatency(),))
    yield Row("guest-read-instructions", "guest", "instructions", at_most(0.6),
              Instructions(WEFT_VERBS, "step-read"), (Instructions(RXM, "step-read"),),
              most_rounds=1)
    for size in "4K", "64K":
        # weft's way with a region for each request needs asynchronous progress.
        weft, rxm = (Instructions(provider, f"step-rpc -s {size} --count 64", stops_clock=True)
                     for provider in (WEFT_VERBS, RXM))
        yield Row(f"guest-rpc-instructions-{size.lower()}", "guest", "instructions", at_most(0.6),
                  weft, (rxm,), most_rounds=1)
    for test in "read", "write":
        yield Row(f"guest-counts-{test}", "guest", "doorbells", at_most(1.05),
                  VerbsCounts(WEFT_VERBS, f"{test} -s 8 -w 1"), most_rounds=1)


def rails_rows() -> Iterator[Row]:
    rate = 20
    for name, second, bound in ("rails-equal", rate, 1.8), ("rails-one-slow", rate / 4, 1):
        links = tuple(f"netem rate {mbit}mbit limit 10000" for mbit in (rate, second))
        yield Row(name, "rails", "mb_per_second", at_least(bound),
                  BetweenGuests("weft", ("FI_WEFT_RAILS", "2"), links),
                  (BetweenGuests("one rail", ("FI_WEFT_RAILS", "1"), links),), most_rounds=3)
    flows = (f"fq maxrate {rate / 2}mbit flow_limit 10000",)
    yield Row("rails-four-paths", "rails", "mb_per_second", at_least(3),
              BetweenGuests("weft", ("FI_WEFT_PATHS", "4"), flows),
              (BetweenGuests("one path", ("FI_WEFT_PATHS", "1"), flows),), most_rounds=3)


def sweep(name: str, figure: str, target: Target, test: str) -> Row:
    weft, *peers = (Bench(provider, f"{test} -s {SWEEP}", share=0.03)
                    for provider in (WEFT, SHM, SYSTEM_SHM))
    return Row(name, "growth", figure, target, weft, tuple(peers))


def deeper(name: str, options: str) -> Row:
    deep, shallow = (Bench(WEFT, f"match --depths {depth} {options}", 0.5, f"depth {depth}")
                     for depth in (10000, 1000))
    return Row(name, "growth", "mean_ns", at_most(1.25), deep, (shallow,))


def growth_rows() -> Iterator[Row]:
    yield sweep("sizes-latency", "mean_us", at_most(1), "latency")
    yield sweep("sizes-bandwidth", "mb_per_second", at_least(1), "bandwidth")
    yield Row("idle-250", "growth", "mean_us", at_most(1.2), Bench(WEFT, "latency -s 8 --idle 250"),
              (Bench(WEFT, "latency -s 8", variant="no idle peers"),))
    yield deeper("depth-posted", "")
    yield deeper("depth-posted-masked", "--masked")
    yield deeper("depth-unexpected", "--unexpected")
    yield deeper("depth-unexpected-masked", "--unexpected --masked")
    many, few = (Bench(WEFT, f"endpoints --count {count}", variant=f"{count} endpoints")
                 for count in (3000, 300))
    yield Row("endpoints-3000", "growth", "mean_ns", at_most(1.25), many, (few,), most_rounds=5)
    addresses = Bench(WEFT, "addresses --count 100000", share=0)
    yield Row("addresses", "growth", "bytes_each", at_most(128), addresses, most_rounds=1)
    # Every connection over shared memory has a socket.
    yield Row("addresses", "growth", "new_files", at_most(0), addresses, most_rounds=1)
    no_copies = replace(WEFT, settings=(("FI_WEFT_SHM_DIRECT_COPY", "no"),))
    for size, provider in ("8K", WEFT), ("64K", no_copies):
        yield Row(f"shared-{size.lower()}", "growth", "shared_kib_per_peer", at_most(64),
                  Bench(provider, f"memory -n 64 -s {size} --count 100", share=0), most_rounds=1)
    # A call that spins for a peer on its own CPU loses a time slice, and misses this by far.
    one_cpu = f"latency -s 8,16K,1M --cpus {min(os.sched_getaffinity(0))}"
    yield Row("one-cpu", "growth", "mean_us", at_most(1.5), Bench(WEFT, one_cpu, 0.25),
              (Bench(SHM, one_cpu, 0.25),))


ROWS = (*busy_rows(), *users_rows(), *fresh_rows(), *host_rows(), *mpi_rows(), *growth_rows(),
        *tcp_rows(), *guest_rows(), *rma_rows(), *rails_rows())
