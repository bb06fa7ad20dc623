"""
Runs a row's probes in turn, round after round, and takes the median of the paired ratios.

A shared machine changes speed from second to second. Two runs that follow each other see much the
same machine, so their ratio is far steadier than either figure.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from statistics import median

from .mpi import Mpi, run_in_turns
from .probes import Figures, Probe, ProbeError
from .rows import Row

# Each probe's figures, by round.
Samples = list[list[Figures]]


@dataclass
class Measurement:
    samples: Samples = field(default_factory=list)
    error: str = ""


@dataclass(frozen=True)
class Comparison:
    ours: float
    # The ratio, or our own figure if there is no peer.
    value: float
    peer: str = ""
    theirs: float | None = None
    # The quartiles of the ratio.
    spread: tuple[float, float] | None = None
    # The size at which the ratio is worst, if there are several.
    size: int | None = None


def run_round(probes: list[Probe], seconds: float) -> list[Figures]:
    jobs = [probe for probe in probes if isinstance(probe, Mpi)]
    if len(jobs) == len(probes):
        return run_in_turns(jobs, seconds)
    return [probe.run(seconds) for probe in probes]


def sample(row: Row, rounds: int, seconds: float, tell: Callable[[str], None]) -> Measurement:
    rounds = min(rounds, row.most_rounds or rounds)
    samples: Samples = [[] for _ in row.probes]
    turns = list(zip(row.probes, samples))
    try:
        for number in range(rounds):
            tell(f"{row.name}: round {number + 1} of {rounds}")
            results = run_round([probe for probe, _ in turns], seconds)
            for (_, figures), result in zip(turns, results):
                figures.append(result)
            # Nobody always goes first.
            turns.reverse()
    except ProbeError as error:
        return Measurement(error=str(error))
    return Measurement(samples)


def measure(rows: Iterable[Row], rounds: int, seconds: float,
            tell: Callable[[str], None]) -> Iterator[Measurement]:
    """Rows that read different figures of the same probes share one measurement."""
    known: dict[tuple[Probe, ...], Measurement] = {}
    for row in rows:
        if row.probes not in known:
            known[row.probes] = sample(row, rounds, seconds, tell)
        yield known[row.probes]


def series(rounds: list[Figures], line: int, figure: str) -> list[float]:
    return [figures[line][figure] for figures in rounds]


def compare_line(row: Row, samples: Samples, peer: int, line: int) -> Comparison:
    ours, theirs = (series(samples[probe], line, row.figure) for probe in (0, peer))
    ratios = sorted(a / b if b else float("inf") for a, b in zip(ours, theirs))
    quarter, lines = len(ratios) // 4, samples[0][0]
    return Comparison(median(ours), median(ratios), row.probes[peer].label, median(theirs),
                      (ratios[quarter], ratios[-1 - quarter]) if len(ratios) > 1 else None,
                      int(lines[line]["bytes"]) if len(lines) > 1 and not row.size else None)


def compare(row: Row, samples: Samples) -> Iterator[Comparison]:
    """Yields the worst size against each peer."""
    if not row.peers:
        ours = median(series(samples[0], 0, row.figure))
        yield Comparison(ours, ours)
    worst = min if row.target and not row.target.is_ceiling else max
    for peer in range(1, len(row.probes)):
        lines = [compare_line(row, samples, peer, line)
                 for line, figures in enumerate(samples[0][0])
                 if row.size in (None, figures.get("bytes"))]
        yield worst(lines, key=lambda comparison: comparison.value)
