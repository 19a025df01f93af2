"""The chart: a panel of bars for each headline row."""

import statistics
from html import escape

from benchmarks.report import number

# The row, its metric, and the panel's title.
PANELS = [
    ("calls/small", "CPU µs", "A 1 KB call"),
    ("calls/large", "CPU µs", "A 100 KB call"),
    ("calls/chunk", "CPU µs", "A streamed chunk"),
    ("agents/run", "CPU µs", "An agent's run"),
    ("gateway/small", "req/s", "Gateway, 1 KB"),
    ("gateway/large", "req/s", "Gateway, 100 KB"),
    ("gateway/chunk", "CPU µs", "Gateway, a chunk"),
    ("hits/skewed", "provider calls", "Repeated prompts"),
]
LEFT_OUT = {"no gateway", "two syncs", "floor, with syncs", "ours, Anthropic format"}
PANEL_WIDTH, LABELS, BARS, LINE, GAP = 430, 135, 225, 21, 44
OURS, PEER, BOUND, INK, FAINT = "#c2570c", "#64748b", "#cbd5e1", "#1e293b", "#64748b"


def panel(left: int, top: int, title: str, metric: str, figures: dict[str, float]) -> list[str]:
    better = "more" if metric == "req/s" else "less"
    shapes = [
        f'<text x="{left}" y="{top}" font-weight="bold" font-size="14">{escape(title)}'
        f'<tspan dx="8" font-weight="normal" font-size="12" fill="{FAINT}">{metric}; {better} is better</tspan></text>'
    ]
    ranked = sorted(figures.items(), key=lambda item: item[1], reverse=better == "more")
    for line, (subject, figure) in enumerate(ranked, 1):
        x, y, width = left + LABELS, top + 4 + line * LINE, max(figure / max(figures.values()) * BARS, 1)
        colour = OURS if subject.startswith("ours") else BOUND if subject in ("floor", "ideal") else PEER
        shapes += [
            f'<text x="{x - 8}" y="{y}" text-anchor="end">{escape(subject)}</text>',
            f'<rect x="{x}" y="{y - 12}" width="{width:.1f}" height="15" rx="2" fill="{colour}"/>',
            f'<text x="{x + width + 6:.1f}" y="{y}">{number(figure)}</text>',
        ]
    return shapes


def chart(results: dict) -> str:
    shapes, top, tallest = [], 30, 0
    for index, (name, metric, title) in enumerate(each for each in PANELS if each[0] in results):
        if index % 2 == 0 and index:
            top, tallest = top + tallest * LINE + GAP, 0
        samples = results[name]["samples"]
        figures = {
            subject: statistics.median(samples[subject][metric])
            for subject in samples
            if subject not in LEFT_OUT
        }
        shapes += panel(20 + index % 2 * PANEL_WIDTH, top, title, metric, figures)
        tallest = max(tallest, len(figures))
    size = f'width="{2 * PANEL_WIDTH + 20}" height="{top + tallest * LINE + 24}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
