"""How the stories were recorded. It works only at commit c59ced4, and no test imports it.

TEST_TEMPORAL_ADDRESS=HOST:PORT python -m tests.corpus.record_stories journals histories plans
"""

import asyncio
import base64
import contextlib
import itertools
import json
import logging
import lzma
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from pathlib import Path

import plan_and_execute
from plan_and_execute import Plan
from plan_and_execute.temporal._job import RemoteJob
from tests.corpus.cases import DATA, reader
from tests.corpus.resuming import CUT_OFF, agent_for, go_on, restore_story
from tests.corpus.shop import EFFECTS, build, ending, outputs_of, play, repeats, start
from tests.corpus.stand_in import going_on
from tests.corpus.stories import STORIES
from tests.temporal.driving import TemporalDrive
from tests.temporal.histories import anonymous, history_of

ROOT = Path(__file__).parents[2]
RUNS, THREADS = "plan_and_execute_runs", "plan_and_execute_threads"
WITH_LEASE = ("overlap", "thread-of-programs")
"""Their killed runs keep the dead process's lease, which costs a resume two seconds."""
_scratch = tempfile.TemporaryDirectory()
_numbers = itertools.count(1)


def new_path():
    return f"{_scratch.name}/{next(_numbers)}.db"


def check_anonymous(text):
    for mark in (socket.gethostname(), str(ROOT), sys.prefix, _scratch.name, "127.0.0.1"):
        assert mark not in text, mark


def save(name, cases):
    seen = Counter()
    for case in cases:
        seen[label := f"{case['story']}-{case['state']}"] += 1
        case["name"] = f"{label}-{seen[label]}"
    text = "".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
    check_anonymous(text)
    packed = lzma.compress(text.encode(), preset=9 | lzma.PRESET_EXTREME)
    (DATA / f"{name}.jsonl.xz").write_bytes(packed)
    print(name, len(cases), len(text), len(packed), Counter(case["state"] for case in cases))


class Log(list):
    """Calls take a moment, so that reads overlap. `hook` is told before and after each."""

    hook, most_seconds = None, 0.02

    def append(self, call):
        if call[0] in ("pause", "person", "planner"):
            return super().append(call)
        time.sleep(random.random() * self.most_seconds)
        self.hook and self.hook(call, False)
        super().append(call)
        return self.hook and self.hook(call, True)


def can_cut(call):
    is_sound = not any(word in call[1] for word in ("full", "stuck", "bad", "slow"))
    return is_sound and call[0] in ("send", "pay", "price", "page", "model")


def seen(result):
    return {"run_id": result.run_id, "result": result.to_dict(), "outputs": outputs_of(result)}


def kind_of(case):
    pause = case["result"]["pause"]
    is_retried = ["person", "retries"] in case["calls"]
    return case["run_id"], case["state"], pause and pause["kind"], is_retried, case.get("cut")


def is_unfinished(case):
    story = STORIES[case["story"]]
    is_last = case["run_id"].endswith(f"-{len(story.turns)}")
    return not story.opens_only and not (is_last and case["state"] == "completed")


def photograph(name, store, log, state):
    """The store as another process sees it now, which is what a kill would leave."""
    calls = list(log)
    with contextlib.closing(sqlite3.connect(store)) as connection:
        connection.execute("BEGIN")
        schema = dict(connection.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL"))
        tables = [table for table, sql in schema.items() if sql.startswith("CREATE TABLE")]
        rows = {
            table: [list(row) for row in connection.execute(f"SELECT * FROM {table} ORDER BY 1, 2")]
            for table in tables
            if table != "plan_and_execute_format"
        }
    old = (DATA / "schema.sql").read_text()
    added = [f"{sql};" for sql in schema.values() if sql not in old]
    assert bool(added) == (THREADS in rows)
    if added:
        lines = ["-- What a version-2 store adds when a run first follows another.", *added, ""]
        (DATA / "schema-threads.sql").write_text("\n".join(lines))
    for run in (run for run in rows[RUNS] if run[6]):
        if name in WITH_LEASE:
            run[8] = 0.0  # silent for long, whatever a test's clock says
        else:
            run[2], run[6] = "interrupted", None
    case = {"story": name, "state": state, "calls": calls, "has_thread_tables": bool(added)}
    return case | {"rows": {table: each for table, each in rows.items() if each}}


def opened(case):
    agent = reader(restore_story(new_path(), case))
    *earlier, last = [seen(agent.get_run(run[0])) for run in case["rows"][RUNS]]
    return case | last | {"earlier": earlier}


def lived(name):
    """The story from its start: the store at each stop, and at each call."""
    story, store, log, cases = STORIES[name], new_path(), Log(), []

    def in_call(call, is_made):
        if can_cut(call) and (is_made or (call[0] in EFFECTS and call not in log)):
            cut = "effect" if call[0] in EFFECTS else "read"
            cases.append(photograph(name, store, log, "killed") | {"cut": cut})

    def on_stop(result):
        cases.append(photograph(name, store, log, result.status))

    log.hook, agent = in_call, build(story, store, log)
    play(story, agent, start(story, agent, name, 1), log, on_stop)
    return [opened(case) for case in cases], log


def interrupted(name, number):
    """The story up to a Ctrl-C in its `number`th effect."""
    story, store, log, released = STORIES[name], new_path(), Log(), threading.Event()

    def in_call(call, is_made):
        if is_made and call[0] in EFFECTS and sum(c[0] in EFFECTS for c in log) == number:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            released.wait(30)

    log.hook, agent = in_call, build(story, store, log)
    with contextlib.suppress(KeyboardInterrupt):
        play(story, agent, start(story, agent, name, 1), log)
    case = opened(photograph(name, store, log, "interrupted"))
    released.set()
    return case


def after_the_kill(case):
    """The first pause, which asks about the call that was cut off."""
    store, log = restore_story(new_path(), case), list(case["calls"])
    result = agent_for(case, store, log).resume(case["run_id"])
    return opened(photograph(case["story"], store, log, result.status))


def with_ending(case, whole_log):
    """`None` if the ending depends on timing or chance."""
    if not is_unfinished(case):
        return case
    endings, repeated = [], set()
    for kind, is_async in ((list, False), (list, True), (Log, False), (Log, True)):
        log = kind(case["calls"])
        agent = agent_for(case, restore_story(new_path(), case), log, is_async=is_async)
        endings.append(ending(case, go_on(case, agent, log), log))
        repeated |= set(repeats(case, log))
    if any(other != endings[0] for other in endings):
        print("  left out, since its ending varies:", kind_of(case), case["calls"][-1:])
        return None
    effects = [[call for call in each if call[0] in EFFECTS] for each in (log, whole_log)]
    if effects[0] != effects[1]:
        print("  not the effects of the unbroken run:", kind_of(case), *effects)
    return case | {"ending": endings[0], "repeats": sorted(repeated)}


INTERRUPTED = {"list-in-code": 2, "list-of-items": 2, "items-of-code": 3, "thread-of-programs": 3}
ASKED_ABOUT = [
    "overlap",
    "ask-with-tools",
    "try-finally",
    "items-of-code",
    "copied",
    "list-of-items",
    "list-in-a-reply",
    "replan-program",
    "reuse",
]
KILLED_IN_A_READ = [
    "overlap",
    "reads-between-effects",
    "paging",
    "asks",
    "ask-with-tools",
    "retry-overlap",
    "retry-ask",
]
KEPT_FINISHED = [
    "straight",
    "overlap",
    "asks",
    "clock-and-dice",
    "try-finally",
    "items-of-code",
    "objects",
    "list-in-code",
    "list-of-items",
    "list-in-a-reply",
    "retry-code",
    "retry-timeouts",
    "retry-finally",
    "replan-from-code",
    "replan-program",
    "replan-undone",
    "thread-of-programs",
    "reuse",
    "polars",
]


def journals():
    chosen = []
    for name, story in STORIES.items():
        dice, (cases, log) = random.Random(name), lived(name)
        dice.shuffle(cases)
        kinds = {kind_of(case): case for case in cases if case["state"] != "killed"}
        picked = [
            case
            for case in kinds.values()
            if is_unfinished(case) or case["state"] != "completed" or name in KEPT_FINISHED
        ]
        # A late kill has more behind it that could be repeated.
        kills = sorted(cases, key=lambda case: len(case["calls"]) + dice.uniform(0, 4))
        for cut in ["effect", *["read"] * (name in KILLED_IN_A_READ)]:
            late = [case for case in kills if case.get("cut") == cut]
            if late and not story.opens_only and "large" not in name:
                picked.append(late[len(late) * 2 // 3])
                if cut == "effect" and name in ASKED_ABOUT:
                    picked.append(after_the_kill(picked[-1]))
        if name in INTERRUPTED:
            picked.append(interrupted(name, INTERRUPTED[name]))
        picked.sort(key=lambda case: len(case["calls"]))
        print(name, len(picked), flush=True)
        chosen += filter(None, [with_ending(case, log) for case in picked])
    return chosen


def without_traces(data):
    if isinstance(data, list):
        return [without_traces(part) for part in data]
    if not isinstance(data, dict):
        return data
    if "metadata" in data and "data" in data:
        check_anonymous(base64.b64decode(data["data"]).decode())
    return {name: without_traces(part) for name, part in data.items() if name != "stackTrace"}


def on_temporal(name, cut=None):
    """The story on a real server: its history at each stop, and as each job reaches a worker.

    With `cut`, its worker is lost in that call. Each case has the ending that the run then had.
    """
    story, log, cases = STORIES[name], Log(), []
    run_name, reached, released = uuid.uuid4().hex[:12], threading.Event(), threading.Event()
    run_id = f"{run_name}-1"

    def history():
        events = anonymous(history_of(drive.address, run_id).to_json_dict())
        events["events"][0]["workflowExecutionStartedEventAttributes"]["taskQueue"] = {
            "name": "recorded"
        }
        return without_traces(events)

    def note(state):
        while True:
            before, result = history(), drive.client.get_run(run_id)
            time.sleep(0.1)
            if before == history():
                break
        case = {"story": name, "state": state, "calls": list(log), "history": before}
        cases.append(case | seen(result))

    def in_call(call, is_made):
        if is_made and call == cut and not reached.is_set():
            note("killed")
            reached.set()
            released.wait(60)

    def replace_worker():
        reached.wait()
        drive.serve(build(story, None, log))

    async def noting(job, *arguments):
        if name in QUEUED and cut is None:
            await asyncio.to_thread(note, "queued")
        return await carry_out(job, *arguments)

    log.hook, carry_out = in_call, RemoteJob.carry_out
    RemoteJob.carry_out = noting
    with TemporalDrive() as drive:
        client = drive.serve(build(story, None, log))
        threading.Thread(target=replace_worker, daemon=True).start()
        first = start(story, client, run_name, 1)
        results = play(story, client, first, log, lambda result: note(result.status))
        released.set()
    RemoteJob.carry_out = carry_out
    assert results[0].status == "completed" and reached.is_set() == bool(cut), name
    for case in filter(is_unfinished, cases):
        case |= {"ending": ending(case, results, log), "repeats": repeats(case, log)}
    return cases


QUEUED = ("list-in-code", "retry-code", "replan-program")
# For each story: the call in which its worker is lost, and which cases to keep, by their state and
# their place among those of that state.
HISTORIES = [
    ("straight", None, "paused 1, completed 0"),
    ("overlap", None, "paused 0"),
    ("overlap", ["price", "rank-bo"], "killed 0"),
    ("reads-between-effects", ["send", "bo"], "killed 0, paused 0"),
    ("paging", None, "paused 1"),
    ("asks", None, "paused 0, completed 0"),
    ("ask-with-tools", None, "paused 0"),
    ("ask-with-tools", ["send", "c"], "killed 0"),
    ("clock-in-a-list", None, "paused 0"),
    ("try-finally", ["pay", "refund-1"], "killed 0, completed 0"),
    ("items-of-code", ["pay", "bo"], "paused 1"),
    ("objects", None, "paused 0"),
    ("question", None, "paused 1"),
    ("copied", None, "paused 2"),
    ("list-of-items", None, "paused 0"),
    ("list-of-items", ["send", "changed-cy"], "killed 0"),
    ("list-in-code", None, "queued 1, completed 0"),
    ("list-in-a-reply", None, "paused 0"),
    ("list-in-a-reply", ["send", "changed-cy"], "paused 1"),
    ("list-one-by-one", None, "paused 1"),
    ("retry-tool", None, "partial 1"),
    ("retry-items", None, "failed 0, paused 1"),
    ("retry-agent", None, "failed 0"),
    ("retry-code", None, "partial 0, paused 2, queued -1, completed 0"),
    ("retry-ask", None, "failed 0"),
    ("retry-timeouts", None, "paused 0"),
    ("retry-finally", None, "paused 0"),
    ("replan-from-code", None, "paused 2"),
    ("replan-program", None, "queued 5, paused 1"),
    ("replan-steps-to-code", None, "paused 1"),
    ("replan-undone", None, "paused 0"),
    ("pandas", None, "paused 0"),
    ("large-polars", None, "paused 0"),
]


def histories():
    chosen = []
    for name, cut, wanted in HISTORIES:
        cases = on_temporal(name, cut)
        print(name, [case["state"] for case in cases], flush=True)
        for state, place in map(str.split, wanted.split(", ")):
            chosen.append(case := [each for each in cases if each["state"] == state][int(place)])
            if "ending" in case:
                log = list(case["calls"])
                with going_on(case, agent_for(case, None, log)) as client:
                    assert ending(case, go_on(case, client, log), log) == case["ending"]
                if state in CUT_OFF:  # a worker that is stopped saves more than one that dies
                    case["repeats"] = sorted({*case["repeats"], *repeats(case, log)})
    return chosen


def plans():
    from tests.corpus.test_plan_files import PLAN

    for extension in ("json", "yaml", "py"):
        Plan(**PLAN).save(DATA / f"version-2.{extension}")


if __name__ == "__main__":
    assert Path(plan_and_execute.__file__).is_relative_to(ROOT), plan_and_execute.__file__
    subprocess.run(["git", "diff", "--quiet", "c59ced4", "plan_and_execute"], cwd=ROOT, check=True)
    logging.getLogger("plan_and_execute").setLevel(logging.ERROR)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for part in sys.argv[1:]:
        if cases := {"journals": journals, "histories": histories, "plans": plans}[part]():
            save(f"story-{part}", cases)
