"""Draws the scoreboard's results as an SVG: the faster peer's run time over Ringlet's.

python bench/chart.py RESULTS.json > chart.svg
"""

import argparse
import math
from html import escape
from pathlib import Path

from results import Results, ratio

PEERS = ("onnxruntime", "openvino")
WIDTH, ORIGIN, ROW, DOUBLING = 840, 260, 18, 90  # In pixels.


def speed_ups(results: Results) -> list[tuple[float, str]]:
    """Leave out a model that Ringlet, or every peer, gets wrong."""
    found = []
    for name, row in results.models.items():
        ratios = [ratio(row.get(peer), row.get("ringlet"), "run_ms") for peer in PEERS]
        if any(ratios):
            found.append((min(filter(None, ratios)), name))
    return sorted(found, reverse=True)


def place(speed_up: float) -> float:
    return round(ORIGIN + DOUBLING * math.log2(speed_up), 1)


def draw(bars: list[tuple[float, str]]) -> str:
    bottom = ROW * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 2 * ROW}" '
        f'width="{WIDTH}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{ORIGIN}" y="{ROW}" font-weight="bold">'
        "The faster peer's run time over Ringlet's</text>",
    ]
    for mark in (1, 2, 4, 8, 16):
        x = place(mark)
        parts.append(f'<path d="M{x} {2 * ROW - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{bottom + ROW}" text-anchor="middle">{mark}</text>')
    for number, (speed_up, name) in enumerate(bars):
        x, y = place(speed_up), ROW * (number + 2.5)
        parts += [
            f'<text x="{ORIGIN - 50}" y="{y + 4}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{ORIGIN} {y}H{x}" stroke="#2b6cb0" stroke-width="{ROW - 6}"/>',
            f'<text x="{max(x, ORIGIN) + 5}" y="{y + 4}">{speed_up:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="from scoreboard.py --json")
    print(draw(speed_ups(Results.read(parser.parse_args().results))))
