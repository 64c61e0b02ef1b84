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
SET_UP, CHART, FOLLOW_UP, EDIT, SEND, AFTER_RESTART = range(1, 12, 2)
PATIENCE_MS = 90_000
REPLIES = {
    "Chart revenue by region": {
        "steps": [
            call("load_sales"),
            call("revenue_by", sales="${1}", column="region"),
            call("bar_chart", totals="${2}", title="Revenue by region"),
        ],
        "answer": "**${2[0].region}** earns the most.",
    },
    "Now by product": {
        "steps": [
            call("revenue_by", sales="${1}", column="product"),
            call("bar_chart", totals="${4}", title="Revenue by product"),
        ],
        "answer": "Revenue by product:\n\n${4}",
    },
    "Send that table": {
        "steps": [
            call("send_report", for_each=["sales", "buying", "finance"], to="${item}", body="${4}")
        ]
    },
    "Task: Send that table": "It went to **sales** and **finance**. You skipped buying.",
    "How many sales": {
        "steps": [
            {"code": "large = [r for r in ${1}.revenue if r > 190]  # one column\nlen(large)"}
        ],
        "answer": "${7} sales were over 190.",
    },
}


def scripted(request):
    asked = request["messages"][-1]["content"]
    return next(reply for start, reply in REPLIES.items() if asked.startswith(start))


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
        expect(chart.locator("strong")).to_have_text("North")
        expect(chart).to_contain_text("Loading the sales.")
        expect(chart.get_by_alt_text("Revenue by region")).to_be_visible()
        expect(chart.get_by_role("cell", name="West").first).to_be_visible()
        notebook.photograph(CHART, "chart")

        follow_up = notebook.run(FOLLOW_UP)
        expect(follow_up.get_by_role("cell", name="Lilies").first).to_be_visible()
        edit = notebook.run(EDIT)
        expect(edit.get_by_role("cell", name="Tulips").first).to_be_visible()
        expect(edit).not_to_contain_text("Lilies")
        notebook.photograph(EDIT, "edit")

        send = notebook.run(SEND)
        send.get_by_role("checkbox").nth(1).uncheck()
        expect(send).to_contain_text("2 of 3 ticked")
        notebook.photograph(SEND, "pause")
        assert not (tmp_path / "outbox.txt").exists()
        send.get_by_role("button", name="Approve ticked").click()
        expect(send).to_contain_text("You skipped buying.")
        sent = (tmp_path / "outbox.txt").read_text()
        assert re.findall(r"^\w+", sent, re.MULTILINE) == ["sales", "finance"]
        assert "Tulips" in sent and "Lilies" not in sent
        notebook.photograph(SEND, "approved")

        notebook.script("await panel.sessionContext.restartKernel()")
        notebook.run(SET_UP)
        later = notebook.run(AFTER_RESTART)
        expect(later).to_contain_text(re.compile(r"2\d{3} sales were over 190"))
        later.locator("summary").first.click()
        notebook.photograph(AFTER_RESTART, "restarted")
        assert page.locator(".jp-OutputArea").get_by_text("Loading the sales.").count() == 1
