"""Draws a figure against message size, on logarithmic axes, as SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 720, 420
LEFT, RIGHT, TOP, BOTTOM = 70, WIDTH - 30, 70, HEIGHT - 50
# These stay apart for colour-blind readers, and in print.
STROKES = ('stroke="#0072b2"', 'stroke="#d55e00" stroke-dasharray="7 3"',
           'stroke="#666" stroke-dasharray="2 3"')

Curve = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    least: float
    most: float
    start: int
    end: int

    def place(self, value: float) -> float:
        fraction = math.log(value / self.least) / math.log(self.most / self.least)
        return round(self.start + fraction * (self.end - self.start), 1)


def size_text(size: float) -> str:
    for unit, scale in ("MiB", 1 << 20), ("KiB", 1 << 10):
        if size >= scale:
            return f"{size / scale:g} {unit}"
    return f"{size:g} B"


def text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {extra}>{escape(words)}</text>'


def grid(across: Axis, up: Axis) -> Iterator[str]:
    for power in range(round(math.log2(across.least)), int(math.log2(across.most)) + 1, 2):
        x = across.place(2 ** power)
        yield f'<path d="M{x} {TOP}V{BOTTOM}" stroke="#ddd"/>'
        yield text(x, BOTTOM + 18, size_text(2 ** power))
    for power in range(round(math.log10(up.least)), round(math.log10(up.most)) + 1):
        y = up.place(10 ** power)
        yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 8, y + 4, f"{10 ** power:,g}", "end")


def lines(curves: Mapping[str, Curve], across: Axis, up: Axis) -> Iterator[str]:
    for index, (label, curve) in enumerate(curves.items()):
        style = f'fill="none" stroke-width="2" {STROKES[index % len(STROKES)]}'
        points = " ".join(f"{across.place(size)},{up.place(value)}" for size, value in curve)
        legend = LEFT + 150 * index
        yield f'<polyline points="{points}" {style}/>'
        yield f'<path d="M{legend} {TOP - 18}h30" {style}/>'
        yield text(legend + 36, TOP - 14, label, "start")


def draw(title: str, curves: Mapping[str, Curve]) -> str:
    sizes, values = zip(*(point for curve in curves.values() for point in curve))
    across = Axis(min(sizes), max(sizes), LEFT, RIGHT)
    up = Axis(10 ** math.floor(math.log10(min(values))),
              10 ** (math.floor(math.log10(max(values))) + 1), BOTTOM, TOP)
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'width="{WIDTH}" font-family="sans-serif" font-size="12">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 26, title, "start", 'font-size="16"'),
        text((LEFT + RIGHT) / 2, HEIGHT - 10, "Message size"),
        *grid(across, up),
        *lines(curves, across, up),
        "</svg>\n",
    ])
