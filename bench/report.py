"""Lays out results as Markdown whose columns also line up in a terminal."""

import tiny_loop
from engines import TITLES
from floors import Limits
from results import Result, Results, Row, geometric_mean, ratio, regressions

FIGURES = {
    "run_ms": "Run time, ms",
    "load_ms": "Load time, ms",
    "memory_mb": "Peak memory, MB",
}
DETAIL_LENGTH = 160  # OpenVINO's errors run to pages. The JSON has all of each.


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def plain(text: str) -> str:
    """Keep a model's or an engine's words from being taken for markup or terminal controls."""
    return "".join(c if c.isprintable() and c not in "|`" else " " for c in text)


def markdown_table(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for name, *figures in rows[0], rule, *rows[1:]:
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def figure_cell(result: Result, figure: str, scale: float) -> str:
    value = getattr(result, figure)
    if value is None:
        return result.status
    return number(value * scale) + ("" if result.status == "ok" else f" ({result.status})")


def ratio_cell(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def baseline_cell(old: Result | None, new: Result, figure: str) -> str:
    if old is None:
        return ""
    regressed = {new.status, figure.partition("_")[0]} & set(regressions(old, new))
    return (("REGRESSED " if regressed else "") + ratio_cell(ratio(old, new, figure))).strip()


def mean_cell(ratios: list[float | None]) -> str:
    mean = geometric_mean(ratios)
    return "" if mean is None else f"{mean[0]:.2f} ({mean[1]})"


def figure_table(
    title: str,
    figure: str,
    models: dict[str, Row],
    baseline: Results | None,
    scale: float = 1,
) -> str:
    """One figure for each model and engine, and then each rival's figure over Ringlet's."""
    engines = list(next(iter(models.values())))
    columns = [[title, *map(plain, models), "geometric mean (of)"]]
    for engine in engines:
        cells = [figure_cell(row[engine], figure, scale) for row in models.values()]
        columns.append([TITLES[engine], *cells, ""])
    if "ringlet" in engines:
        ours = [row["ringlet"] for row in models.values()]
        for peer in (engine for engine in engines if engine != "ringlet"):
            ratios = [ratio(row[peer], row["ringlet"], figure) for row in models.values()]
            heading = f"{TITLES[peer]} / Ringlet"
            columns.append([heading, *map(ratio_cell, ratios), mean_cell(ratios)])
        if baseline is not None:
            olds = [baseline.models.get(name, {}).get("ringlet") for name in models]
            pairs = list(zip(olds, ours, strict=True))
            cells = [baseline_cell(old, new, figure) for old, new in pairs]
            mean = mean_cell([ratio(old, new, figure) for old, new in pairs])
            columns.append(["old / new", *cells, mean])
    rows = [list(row) for row in zip(*columns, strict=True)]
    return markdown_table(rows if len(models) > 1 else rows[:-1])


def limits_table(limits: Limits) -> str:
    shown = limits.bandwidths[::2]
    sizes = [
        f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB" for size, _ in shown
    ]
    table = markdown_table(
        [["Working set", *sizes], ["Read, GB/s", *(number(rate / 1e9) for _, rate in shown)]]
    )
    return f"The float32 peak is {number(2 * limits.multiply_adds / 1e9)} GFLOP/s.\n\n{table}"


def floor_table(results: Results, limits: Limits) -> str:
    """Each model's floor, and that as a share of each engine's run time."""
    engines = list(next(iter(results.models.values())))
    titles = [TITLES[engine] for engine in engines]
    rows = [["Share of the floor", "GFLOP", "Read, MB", "Bound by", "Floor, ms", *titles]]
    for name, work in results.work.items():
        bound, seconds = max(work.floors(limits).items(), key=lambda floor: floor[1])
        floor = Result(run_ms=1e3 * seconds)
        shares = [ratio(floor, results.models[name][engine], "run_ms") for engine in engines]
        sizes = number(2 * work.multiply_adds / 1e9), number(work.read_bytes / 1e6)
        cells = ["" if share is None else f"{share:.0%}" for share in shares]
        rows.append([plain(name), *sizes, bound, number(1e3 * seconds), *cells])
    return markdown_table(rows)


def agreement(results: Results) -> str:
    """How many models each engine gets right, and what happens on the others."""
    lines = []
    for engine in next(iter(results.models.values())):
        outcomes = {name: row[engine] for name, row in results.models.items()}
        failures = {name: result for name, result in outcomes.items() if result.status != "ok"}
        right = f"{len(outcomes) - len(failures)} of {len(outcomes)}"
        lines.append(f"- {TITLES[engine]} agrees with the stored outputs on {right}.")
        lines += [
            f"  - {plain(name)}: {result.status}: `{plain(result.detail)[:DETAIL_LENGTH]}`"
            for name, result in failures.items()
        ]
    return "\n".join(lines)


def markdown(results: Results, baseline: Results | None = None) -> str:
    versions = "".join(f", {TITLES[name]} {version}" for name, version in results.versions.items())
    parts = [f"{results.machine}. Threads: {results.threads}{versions}."]
    models = dict(results.models)
    loop = models.pop(tiny_loop.NAME, None)
    if models:
        parts += [figure_table(title, key, models, baseline) for key, title in FIGURES.items()]
    if results.limits and results.work:
        parts += [limits_table(results.limits), floor_table(results, results.limits)]
    if loop:
        title, scale = "One iteration, ns", 1e6 / tiny_loop.ITERATIONS
        parts.append(figure_table(title, "run_ms", {tiny_loop.NAME: loop}, baseline, scale))
    return "\n\n".join([*parts, agreement(results)])
