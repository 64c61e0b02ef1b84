"""The results as a bar chart, in SVG, for light and dark pages."""

from benchmarks.race.entries import OLD, OURS, OURS_IN_JSON, TOOL_LOOP
from benchmarks.race.tables import Results
from benchmarks.race.workloads import WORKLOADS

COLOURS = {OURS: "#1f7ae0", OURS_IN_JSON: "#7db4f0", TOOL_LOOP: "#e08a1f", OLD: "#9aa3ad"}
WIDTH, LEFT, TOP, LONGEST_BAR, BAR, GROUP = 720, 96, 76, 560, 14, 72
STYLE = (
    "text{font:12px system-ui,sans-serif;fill:#1f2328}.page{fill:#fff}.bold{font-weight:600}"
    "@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}}"
)
TITLE = "Seconds to finish a task, on a simulated model (shorter is better)"


def draw(results: Results) -> str:
    height = TOP + GROUP * len(WORKLOADS)
    slowest = max(lap.seconds for racer in COLOURS for lap in results[racer])
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'role="img"><title>{TITLE}</title><style>{STYLE}</style>',
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        text(LEFT, 26, TITLE, 'class="bold" style="font-size:15px"'),
    ]
    for row, (racer, colour) in enumerate(COLOURS.items()):
        key = LEFT + 130 * row
        parts += [bar(key, 42, BAR - 2, colour), text(key + 18, 52, racer)]
        for group, lap in enumerate(results[racer]):
            y, length = TOP + GROUP * group + BAR * row, LONGEST_BAR * lap.seconds / slowest
            label = text(LEFT + length + 6, y + 10, f"{lap.seconds:.1f}")
            parts += [bar(LEFT, y, length, colour), label]
    for group, workload in enumerate(WORKLOADS):
        y = TOP + GROUP * group + BAR + 10
        parts.append(text(LEFT - 12, y, workload.name, 'class="bold" text-anchor="end"'))
    return "\n".join([*parts, "</svg>\n"])


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 2}" rx="2" fill="{colour}"/>'


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{words}</text>'
