"""Make run.png: the notebook view of the tutorial's first example, run on the embedded model.

Needs the `local` and `dev` extras, and chromium on PATH.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

from plan_and_execute import RunResult

HERE = Path(__file__).parent
RIGHT_ANSWER = "1145"


def run_first_example() -> Any:
    tutorial = (HERE.parent / "tutorial.md").read_text(encoding="utf-8")
    names: dict[str, Any] = {"__name__": "__main__"}
    exec(tutorial.partition("```python\n")[2].partition("```")[0], names)
    return names["result"]


def photograph(result: RunResult, path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 840, "height": 600}, device_scale_factor=2)
        page.set_content(f'<!doctype html><body style="padding:4px 8px">{result._repr_html_()}')
        page.get_by_text("Plan of").click()
        page.locator("body").screenshot(path=path)


def main() -> None:
    result = run_first_example()
    if result.status != "completed" or RIGHT_ANSWER not in result.final_answer:
        sys.exit(f"The model did not answer {RIGHT_ANSWER}, so the picture is unchanged.")
    photograph(result, HERE / "run.png")


if __name__ == "__main__":
    main()
