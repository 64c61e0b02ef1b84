"""The tour notebook in a real kernel. Its model is a scripted server on loopback."""

import json
import os
from pathlib import Path

import pytest

from tests.support.openai_mock import openai_mock

TOUR = Path(__file__).parents[2] / "examples" / "tour.ipynb"
PLAN = {
    "steps": [
        {"id": 1, "tool": "flower_price", "args": {"flower": "rose"}},
        {"id": 2, "tool": "flower_price", "args": {"flower": "tulip"}},
        {"id": 3, "tool": "calculator", "args": {"expression": "12 * ${1} + 5 * ${2}"}},
    ],
    "answer": "They cost ${3} RMB.",
}


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    """The executed code cells, each with the kinds of message that the kernel sent for it."""
    import nbformat
    from nbclient import NotebookClient

    class Client(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            cell.metadata.setdefault("messages", []).append(msg["msg_type"])
            return super().process_message(msg, cell, cell_index)

    notebook = nbformat.read(TOUR, as_version=4)
    ours = ("OPENAI_", "PLAN_AND_EXECUTE_", "LANGSMITH_", "LANGCHAIN_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with openai_mock(lambda request: PLAN) as server:
        env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "mock", "OPENAI_MODEL": "mock"}
        Client(notebook, timeout=100).execute(env=env, cwd=str(tmp_path_factory.mktemp("tour")))
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def cell_with(tour, code):
    return next(cell for cell in tour if code in cell.source)


def html_of(cell):
    (output,) = cell.outputs
    return output.data["text/html"]


def test_the_tour_is_stored_without_outputs():
    assert not any(cell.get("outputs") for cell in json.loads(TOUR.read_bytes())["cells"])


@pytest.mark.notebook
def test_plans_results_and_pauses_show_themselves(tour):
    assert "<svg" in html_of(cell_with(tour, "agent.plan("))
    assert "They cost 92 RMB." in html_of(cell_with(tour, "agent.run("))
    assert "Waiting for a decision" in html_of(cell_with(tour, "approve=True"))
    assert "They cost 92 RMB." in html_of(cell_with(tour, ".resume("))


@pytest.mark.notebook
def test_verbose_is_one_output_updated_in_place(tour):
    cell = cell_with(tour, "verbose=True")
    assert cell.metadata.messages.count("display_data") == 1
    assert "update_display_data" in cell.metadata.messages
    assert "They cost 92 RMB." in html_of(cell)
