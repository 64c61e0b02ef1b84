"""Make run.png: the notebook view of a real run on the embedded model.

Needs the `local` and `dev` extras, and chromium on PATH.
"""

import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from plan_and_execute import RunResult, create_plan_and_execute_agent
from plan_and_execute.tools import calculator

TASK = "What do 12 roses and 5 tulips cost together?"
PRICES = {"rose": 6, "tulip": 4, "lily": 9}
RIGHT_ANSWER = "92"


def flower_price(flower: str) -> int:
    """The price in RMB of one flower: rose, tulip or lily."""
    time.sleep(0.5)  # stands in for a request to a shop
    return PRICES[flower.lower().removesuffix("s")]


def photograph(result: RunResult, path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 840, "height": 600}, device_scale_factor=2)
        page.set_content(f'<!doctype html><body style="padding:4px 8px">{result._repr_html_()}')
        page.locator("body").screenshot(path=path)


def main() -> None:
    tools = [flower_price, calculator]
    agent = create_plan_and_execute_agent(tools, llm="local", read_only=True, verbose=True)
    result = agent.run(TASK)
    if result.status != "completed" or RIGHT_ANSWER not in result.final_answer:
        sys.exit(f"The model did not answer {RIGHT_ANSWER}, so the picture is unchanged.")
    photograph(result, Path(__file__).with_name("run.png"))


if __name__ == "__main__":
    main()
