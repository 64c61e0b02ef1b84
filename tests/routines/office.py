"""A small calendar, and agents that keep routines for it."""

from functools import partial
from pathlib import Path

from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedModel

TASK, AGAIN = "Cancel my next meeting with Raj", "Drop the next one I have with Nia"
CANCEL = '''\
def cancel_next_meeting(name: str):
    """Cancel the first meeting to come with a person."""
    first = meetings(name)[0]
    cancel(first["id"])
    return f"Cancelled {first['id']}."
'''
WRITES = CANCEL + 'answer(cancel_next_meeting("Raj"))'
CALLS = 'answer(cancel_next_meeting("Nia"))'


class Office:
    def __init__(self):
        self.cancelled, self.is_down = [], False

        def meetings(name: str) -> list[dict]:
            """The meetings with a person, soonest first."""
            ids = {"Raj": [11, 12], "Nia": [21, 22]}.get(name, [])
            return [{"id": n} for n in ids if n not in self.cancelled]

        def cancel(id: int) -> str:
            """Cancel a meeting."""
            if self.is_down:
                raise ValueError("The calendar is down.")
            self.cancelled.append(id)
            return "ok"

        self.tools = [meetings, cancel]

    def builder(self, *replies, routines="routines", **options):
        """Builds agents that share one script."""
        self.model = model = ScriptedModel(planner=list(replies), summarizer="Summary.")
        options |= {"llm": model, "read_only": ["meetings"], "routines": routines}
        return partial(create_plan_and_execute_agent, self.tools, **options)

    def agent(self, *replies, **options):
        return self.builder(*replies, **options)()

    def shown(self, task=AGAIN, **options):
        """What the planner is told of a task."""
        self.agent("answer('Nothing.')").run(task, **options)
        return self.model.calls[0].text


def write(source, name=None, folder="routines"):
    name = name or source.partition("def ")[2].partition("(")[0] + ".py"
    Path(folder).mkdir(exist_ok=True)
    (path := Path(folder, name)).write_bytes(source if type(source) is bytes else source.encode())
    return path


def kept(folder="routines"):
    return {path.stem: path.read_text(encoding="utf-8") for path in Path(folder).glob("*.py")}
