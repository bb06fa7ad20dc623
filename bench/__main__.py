"""The command line, the table of results, and the files that a run leaves."""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from statistics import median

from .compare import Comparison, Measurement, Samples, compare, measure, series
from .guest import GUESTS, measure_in_guest
from .plot import draw, size_text
from .probes import OUTPUT, ROOT
from .rows import PLOTTED, ROWS, Row

COLUMNS = "{:<31} {:<17} {:>10} {:>10}  {:<17} {:>6} {:<12} {:<7} {}"
HEADINGS = ("row", "figure", "weft", "peer", "", "ratio", "quartiles", "target", "")
PLOTS = {
    "mean_us": ("latency.svg", "Latency on one host, µs (lower is better)"),
    "mb_per_second": ("bandwidth.svg", "Bandwidth on one host, MB/s (higher is better)"),
}


def is_named(row: Row, name: str) -> bool:
    if name == "plots":
        return row.name in PLOTTED
    return name == row.group or fnmatchcase(row.name, name)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description="Compares weft with its peers in interleaved rounds.",
        epilog="The exit status is 1 if a target is missed or a row could not be measured.")
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help="a group (busy, users, fresh, host, mpi, growth, tcp, guest, rails, "
                             "plots), a row, or a pattern such as 'depth-*'; by default, all")
    parser.add_argument("--list", action="store_true", help="name the rows, and run nothing")
    parser.add_argument("-r", "--rounds", type=int, default=15, help="15 by default")
    parser.add_argument("-t", "--seconds", type=float, default=0.25,
                        help="each candidate's time in a round, 0.25 by default")
    arguments = parser.parse_intermixed_args()
    if arguments.rounds < 1 or not arguments.seconds >= 0.001:
        parser.error("it takes at least one round, and 0.001 seconds")
    for name in arguments.names:
        if not any(is_named(row, name) for row in ROWS):
            parser.error(f"no group or row is called {name}; --list names them")
    arguments.names = arguments.names or ["*", "plots"]
    return arguments


def show_progress(activity: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{activity}\033[K", end="", file=sys.stderr, flush=True)


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def verdict(row: Row, comparison: Comparison) -> str:
    if not row.target:
        return ""
    return "met" if row.target.is_met_by(comparison.value) else "MISSED"


def print_comparison(row: Row, comparison: Comparison) -> None:
    ratio = f"{comparison.value:.3f}" if comparison.peer else ""
    spread = "{:.2f}–{:.2f}".format(*comparison.spread) if comparison.spread else ""
    where = f" (worst at {size_text(comparison.size)})" if comparison.size else ""
    print(COLUMNS.format(row.name, row.figure, number(comparison.ours), number(comparison.theirs),
                         comparison.peer, ratio, spread, str(row.target or ""),
                         verdict(row, comparison) + where).rstrip(), flush=True)


def write_plot(row: Row, samples: Samples) -> None:
    file_name, title = PLOTS[row.figure]
    curves = {
        probe.label: [(figures["bytes"], median(series(rounds, line, row.figure)))
                      for line, figures in enumerate(rounds[0])]
        for probe, rounds in zip(row.probes, samples)
    }
    (ROOT / "docs").mkdir(exist_ok=True)
    (ROOT / "docs" / file_name).write_text(draw(title, curves), encoding="utf-8")
    print(f"  drawn in docs/{file_name}")


def report(row: Row, measurement: Measurement, verdicts: Counter[str]) -> dict[str, object]:
    """Prints and counts a row's results, and returns them for keeping."""
    show_progress("")
    record: dict[str, object] = {"row": row.name, "group": row.group, "figure": row.figure,
                                 "target": row.target and asdict(row.target)}
    if measurement.error:
        print(f"{row.name:<31} FAILED: {measurement.error}", flush=True)
        verdicts["FAILED"] += 1
        return {**record, "error": measurement.error}
    comparisons = list(compare(row, measurement.samples))
    for comparison in comparisons:
        print_comparison(row, comparison)
        verdicts[verdict(row, comparison)] += 1
    return {
        **record,
        "comparisons": [{**asdict(each), "verdict": verdict(row, each)} for each in comparisons],
        "samples": {probe.label: rounds for probe, rounds in zip(row.probes, measurement.samples)},
    }


def measure_all(rows: Sequence[Row], rounds: int,
                seconds: float) -> Iterator[tuple[Row, Measurement]]:
    on_host = [row for row in rows if row.group not in GUESTS]
    yield from zip(on_host, measure(on_host, rounds, seconds, show_progress), strict=True)
    for group in GUESTS:
        chosen = [row for row in rows if row.group == group]
        yield from zip(chosen, measure_in_guest(chosen, rounds, seconds, show_progress),
                       strict=True)


def main() -> int:
    arguments = parse_arguments()
    rows = [row for row in ROWS if any(is_named(row, name) for name in arguments.names)]
    if arguments.list:
        for row in rows:
            print(f"{row.group:<8}{row.name:<32}{row.figure:<18}{row.target or ''}".rstrip())
        return 0
    OUTPUT.mkdir(parents=True, exist_ok=True)
    path, started = OUTPUT / time.strftime("%Y%m%d-%H%M%S.json"), time.monotonic()
    records: list[dict[str, object]] = []
    verdicts: Counter[str] = Counter()
    print(COLUMNS.format(*HEADINGS).rstrip(), flush=True)
    for row, measurement in measure_all(rows, arguments.rounds, arguments.seconds):
        records.append(report(row, measurement, verdicts))
        # After every row, so that an interrupted run keeps what it has.
        path.write_text(json.dumps(
            {"rounds": arguments.rounds, "seconds": arguments.seconds, "rows": records}, indent=1))
        if "plots" in arguments.names and row.name in PLOTTED and not measurement.error:
            write_plot(row, measurement.samples)
    print(f"{verdicts['met']} met, {verdicts['MISSED']} missed, {verdicts['FAILED']} failed in "
          f"{time.monotonic() - started:.0f} s. The samples are in {path.relative_to(ROOT)}.")
    return 1 if verdicts["MISSED"] or verdicts["FAILED"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
