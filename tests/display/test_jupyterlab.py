"""The analyst's notebook in a real JupyterLab, driven in Chromium. Its model is scripted.

Set TEST_SCREENSHOTS to a folder to keep a picture of each output, in both themes.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.display.test_browser import browser  # noqa: F401
from tests.support.builders import call
from tests.support.openai_mock import openai_mock

pytestmark = [pytest.mark.notebook, pytest.mark.timeout(400)]

NOTEBOOK = Path(__file__).parents[2] / "examples" / "analyst.ipynb"
SET_UP, CHART, PIVOT, JOIN, EDIT, EXPORT, AFTER_RESTART = range(1, 14, 2)
PATIENCE_MS = 90_000
SUNNY = "select year(date) as year, count_if(weather = 'sun') as days from d group by 1 order by 1"
KINDS = "pivot (select year(date) as year, weather from d) on weather order by year"
CITIES = (
    "select month(date) as month, round(avg(a.temp), 1) seattle, round(avg(b.temp), 1) sf "
    "from a join b using (date) group by 1 order by 1"
)
DAYS = {"d": "${inputs.days}"}
HOURS = {"a": "${inputs.seattle_hours}", "b": "${inputs.san_francisco_hours}"}
REPLIES = {
    "Chart the number of sunny days": {
        "steps": [
            call("query", sql=SUNNY, tables=DAYS),
            call("chart", table="${1}", kind="bar", x="year", y="days", title="Sunny days"),
        ],
        "answer": "2015 had **${1[3].days}** sunny days.",
    },
    "Now every kind": {
        "steps": [call("query", sql=KINDS, tables=DAYS)],
        "answer": "Days of each kind:\n\n${3}",
    },
    "Compare the two cities": {
        "steps": [
            call("query", sql=CITIES, tables=HOURS),
            call("chart", table="${4}", kind="line", x="month", y=["seattle", "sf"], title="In °F"),
        ],
        "answer": "Mean temperature by month:\n\n${4}",
    },
    "Save that table": {
        "steps": [call("write_file", file_path="cities.md", text="${4}")],
        "answer": "It is saved.",
    },
    "In how many of those": {
        "steps": [{"code": "warm = [r for r in ${4} if r.seattle > r.sf]  # by month\nlen(warm)"}],
        "answer": "Seattle was the warmer in ${7} months.",
    },
}


def scripted(request):
    asked = request["messages"][-1]["content"]
    return next(reply for task, reply in REPLIES.items() if task in asked)


@pytest.fixture
def lab(tmp_path):
    """The notebook's address, in a JupyterLab that serves `tmp_path` on loopback."""
    shutil.copy(NOTEBOOK, tmp_path)
    settings = tmp_path / "settings/@jupyterlab"
    for name, values in {
        "notebook-extension/tracker": {"windowingMode": "none"},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    }.items():
        (path := settings / f"{name}.jupyterlab-settings").parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1"]
    options += ["--ServerApp.port=0", "--LabApp.extension_manager=readonly"]
    with openai_mock(scripted) as server:
        folders = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_WORKSPACES_DIR")
        env = {**os.environ, **{name: str(tmp_path / name) for name in folders}}
        env |= {"JUPYTERLAB_SETTINGS_DIR": str(settings.parent), "JUPYTER_TOKEN": token}
        env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "mock", "OPENAI_MODEL": "mock"}
        command = [sys.executable, "-m", "jupyterlab", *options]
        with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.DEVNULL) as process:
            try:
                yield f"{address_of(process, tmp_path)}doc/tree/analyst.ipynb?token={token}"
            finally:
                process.terminate()


def address_of(process, folder):
    while process.poll() is None:
        for path in folder.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json"):
            if found := re.search(r'"url": "(.*)"', path.read_text()):
                return found[1]
        time.sleep(0.2)
    pytest.fail("JupyterLab did not start.")


class Notebook:
    def __init__(self, page):
        self.page = page
        page.wait_for_selector(".jp-Notebook .jp-Cell")
        self.script("await panel.sessionContext.ready")
        self.script("await panel.sessionContext.session.kernel.info")

    def script(self, code):
        names = "const app = window.jupyterapp, panel = app.shell.currentWidget"
        self.page.evaluate(f"async () => {{ {names}; {code} }}")

    def output(self, cell):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(cell).locator(".jp-Cell-outputArea")

    def run(self, cell):
        self.script(f"panel.content.activeCellIndex = {cell}")
        self.script("await app.commands.execute('notebook:run-cell')")
        return self.output(cell)

    def photograph(self, cell, name):
        if folder := os.environ.get("TEST_SCREENSHOTS"):
            for theme in ("Dark", "Light"):
                change = f"{{theme: 'JupyterLab {theme}'}}"
                self.script(f"await app.commands.execute('apputils:change-theme', {change})")
                themed = f"body[data-jp-theme-name='JupyterLab {theme}']"
                self.page.wait_for_selector(themed, state="attached")
                self.page.wait_for_selector("#jupyterlab-splash", state="detached")
                self.output(cell).screenshot(path=Path(folder, f"{name}-{theme.lower()}.png"))


def test_an_analysis_from_the_first_table_to_a_restart(lab, browser, tmp_path):  # noqa: F811
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS)
    with browser.new_page(viewport={"width": 1100, "height": 1200}) as page:
        page.set_default_timeout(PATIENCE_MS)
        page.goto(lab)
        notebook = Notebook(page)
        notebook.run(SET_UP)

        chart = notebook.run(CHART)
        expect(chart.locator("strong")).to_have_text("180")
        expect(chart.get_by_alt_text("Sunny days")).to_be_visible()
        notebook.photograph(CHART, "chart")

        pivot = notebook.run(PIVOT)
        expect(pivot.get_by_role("columnheader", name="drizzle").first).to_be_visible()
        notebook.photograph(PIVOT, "pivot")

        line = notebook.run(JOIN).get_by_alt_text("In °F").get_attribute("src")
        notebook.photograph(JOIN, "join")
        assert notebook.run(EDIT).get_by_alt_text("In °F").get_attribute("src") != line
        notebook.photograph(EDIT, "edit")

        export, saved = notebook.run(EXPORT), tmp_path / "exports" / "cities.md"
        expect(export).to_contain_text('file_path="cities.md", text=<text of 16 lines>')
        expect(export).not_to_contain_text("running")
        notebook.photograph(EXPORT, "pause")
        too_soon = notebook.run(AFTER_RESTART)
        expect(too_soon).to_contain_text(re.compile(r"^\s*RunError: Run '\w+' is paused"))
        notebook.photograph(AFTER_RESTART, "too-soon")
        assert not saved.exists()
        export.get_by_role("button", name="Approve").click()
        expect(export).to_contain_text("File written successfully")
        assert saved.read_text().startswith("| month | seattle | sf |\n| --- | --- | --- |\n| 1 |")
        notebook.photograph(EXPORT, "approved")

        notebook.script("await panel.sessionContext.restartKernel()")
        notebook.run(SET_UP)
        later = notebook.run(AFTER_RESTART)
        expect(later).to_contain_text("Seattle was the warmer in 2 months.")
        later.locator("summary").first.click()
        notebook.photograph(AFTER_RESTART, "restarted")

        notebook.script(f"panel.model.cells.get({PIVOT}).sharedModel.source = 'agent.list_runs()'")
        expect(notebook.run(PIVOT).get_by_role("cell", name="completed")).to_have_count(6)
        notebook.photograph(PIVOT, "runs")
