"""What 1,000 routines cost the planner: the time to choose among them, and the size of its prompt.

    python -m benchmarks.many_routines

The routines are generated, and lie in a folder. The model is scripted.
"""

import os
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.many_tools import ACTIONS, SERVICES, THINGS
from benchmarks.overhead import Figure, print_figures
from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedCall, ScriptedModel

_SOURCE = '''\
def {action}_{service}_{thing}(name):
    """Find a {service} {thing} by its name, and {action} it."""
    found = [each for each in find("{service}", "{thing}") if each["name"] == name]
    if not found:
        return f"There is no {thing} named {{name}}."
    return act("{action}", found[0]["id"])
'''
_WANTED = ("jira", "archive", "issue")


def find(service: str, kind: str) -> list[dict[str, str]]:
    """The records of one kind in a service."""
    return [{"id": "7", "name": "Login"}]


def act(action: str, id: str) -> str:
    """Do something to a record."""
    return "Done."


def measure(count: int) -> tuple[list[float], list[float], int]:
    """Each run's milliseconds until its model was asked and in all, and the prompt's characters."""
    asked_at: list[float] = []

    def reply(call: ScriptedCall) -> str:
        asked_at.append(time.process_time())
        return 'answer(archive_jira_issue("Login"))'

    every = product(SERVICES.split(), ACTIONS.split(), THINGS.split())
    nearest_first = sorted(every, key=lambda words: -len({*words} & {*_WANTED}))
    with TemporaryDirectory() as folder:
        for service, action, thing in nearest_first[:count]:
            path = Path(folder, f"{action}_{service}_{thing}.py")
            path.write_text(_SOURCE.format(service=service, action=action, thing=thing))
            os.utime(path, (0, 0))  # a file that has only just changed is read on every run
        model, choosing, whole = ScriptedModel(reply), [], []
        agent = create_plan_and_execute_agent([find, act], llm=model, routines=folder)
        for _ in range(10):
            began = time.process_time()
            result = agent.run("Archive the Jira issue Login.")
            whole.append(1000 * (time.process_time() - began))
            choosing.append(1000 * (asked_at[-1] - began))
            assert list(result.routines) == ["archive_jira_issue"], result.error
    return choosing, whole, len(model.calls[-1].text)


def choosing_cost() -> Iterator[Figure]:
    for count in (10, 1000):
        (first, *warm), whole, chars = measure(count)
        detail = f"CPU time from `run` to the model; {first:.0f} ms the first time"
        yield Figure(f"Choosing among {count:,} (ms)", detail, min(warm), 50)
        yield Figure(f"A whole run, with {count:,} (ms)", "CPU time, once warm", min(whole))
        yield Figure(f"Prompt, with {count:,} (characters)", "Two tools", chars)


if __name__ == "__main__":
    print_figures([choosing_cost])
