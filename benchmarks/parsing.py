"""How long replies and plan files take to read, or to refuse.

    python benchmarks/parsing.py [WORD]

Each input is read at a quarter of the size limit and at the limit, so linear time shows as a ratio
near 4 and quadratic time as one near 16. Times are CPU seconds. WORD picks inputs by name.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._planner.plan_reply import parse_plan, program_in
from plan_and_execute._planner.streaming import StepStream

LIMIT = 2**20
STEP = '{"tool": "search", "args": {"query": "price of roses"}}'
YAML_STEP = "- tool: search\n  args:\n    query: price of roses\n"
YAML_ARGS = "steps:\n- tool: t\n  args:\n    x: "
IN_STRING = '{"steps": [{"description": "'

# Name: how it is read, then a start, a part that repeats, and an end.
GROWING = {
    "JSON": ("reply stream json", '{"steps": [', STEP + ",", STEP + "]}"),
    "JSON, single quotes": ("reply", "{steps: [", STEP.replace('"', "'") + ",", "]}"),
    "JSON, commas missing": ("reply", '{"steps": [', STEP + "\n", "]}"),
    "YAML": ("reply yaml", "steps:\n", YAML_STEP, ""),
    "list": ("reply md", "", "- Find the price of roses\n", ""),
    "one long step": ("reply md", "1. Find\n", "   the price\n", ""),
    "thinking": ("reply stream", "<think>", "Hm, {roses}. ", "</think>[]"),
    "think tags": ("reply stream", "", "<think></think>", ""),
    "closing tags": ("reply", "", "a </think> b", ""),
    "stray quotes": ("reply stream json", IN_STRING, 'a" ', '"}]}'),
    "quotes and comments": ("reply json", IN_STRING, '", /*', ""),
    "escaped quotes": ("reply stream json", IN_STRING, '\\"', ""),
    "open references": ("reply yaml", IN_STRING, '${1[\\"', '"}],}'),
    "bare words": ("reply", '{"steps": [{description: ', "a (", "}]}"),
    "tiny items": ("reply json", '{"steps": [{"tool": "t", "args": {"x": [', "1,", "]}}]}"),
    "commas": ("reply json", '{"steps": ["a"', ",", "]}"),
    "many values": ("reply", "", '{"a" 1} ', ""),
    "open brackets": ("reply", "", "a: [1 ", ""),
    "code blocks": ("program", "", "```\n'a\n```\n", ""),
    "open strings": ("program", "```python\n", '\\"""', ""),
    "spaces": ("reply stream json yaml md", '{"steps": [', " ", "x"),
    "blank lines": ("reply yaml md", "steps:", "\n", "x"),
    "many lists": ("reply md", "", "1. a\n\nb\n\n", ""),
    "numbers in a line": ("reply", "1. a", " 2. a", ""),
    "fences": ("reply md", "1. a\n", " ```\n", ""),
    "open comments": ("reply md", "1. a\n", "<!--", ""),
    "YAML flow items": ("reply yaml", YAML_ARGS + "[", "1,", "]"),
}
REFUSED = {
    "50 MB": ("reply json", "[" + '"a",' * (50 * LIMIT // 4)),
    "deep JSON": ("reply json", "[" * LIMIT),
    "deep JSON with slips": ("reply", "{a:" * (LIMIT // 3)),
    "deep YAML": ("yaml", YAML_ARGS + "[" * (LIMIT - 100)),
    "deep at the end of JSON": ("reply json", '{"steps": [' + (STEP + ",") * 18_000 + "[" * 200),
    "deep at the end of YAML": ("yaml", "steps:\n" + YAML_STEP * 20_000 + "- " + "[" * 200),
    "alias bomb": (
        "yaml",
        YAML_ARGS
        + "&a0 [x, x]\n"
        + "".join(f"    a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
    ),
}


def stream(text: str) -> None:
    steps = StepStream()
    for start in range(0, len(text), 4):
        steps.feed(text[start : start + 4])


def reader(how: str, text: str, folder: Path) -> Callable[[], object]:
    if how == "reply":
        return lambda: parse_plan(text)
    if how == "program":
        return lambda: program_in(text)
    if how == "stream":
        return lambda: stream(text)
    path = folder / f"plan.{how}"
    path.write_text(text, encoding="utf-8")
    return lambda: Plan.load(path)


def timed(read: Callable[[], object]) -> tuple[float, str]:
    start = time.process_time()
    try:
        read()
        outcome = "read"
    except PlanError as error:
        outcome = f"refused: ...{str(error)[-44:]}"
    return time.process_time() - start, outcome


def main(word: str, folder: Path) -> None:
    print(f"{'Past a limit':<26}{'as':<8}{'time':>7}")
    for name, (ways, text) in REFUSED.items():
        for how in ways.split() if word in name else ():
            seconds, outcome = timed(reader(how, text, folder))
            print(f"{name:<26}{how:<8}{seconds:7.3f}  {outcome}", flush=True)
    print(f"\n{'Within the limits':<26}{'as':<8}{'256 KB':>7}{'1 MB':>7}{'ratio':>7}")
    for name, (ways, start, part, end) in GROWING.items():
        texts = [start + part * ((size - 200) // len(part)) + end for size in (LIMIT // 4, LIMIT)]
        for how in ways.split() if word in name else ():
            (small, _), (large, outcome) = (timed(reader(how, text, folder)) for text in texts)
            ratio = large / max(small, 1e-6)
            print(f"{name:<26}{how:<8}{small:7.3f}{large:7.3f}{ratio:7.1f}  {outcome}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(" ".join(sys.argv[1:]), Path(scratch))
