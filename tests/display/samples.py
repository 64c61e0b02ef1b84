"""Plans, results and events made by hand. No model wrote any of their output."""

from plan_and_execute import events
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import make_result
from plan_and_execute._plan.result_parts import Pause, StepRecord, Usage
from plan_and_execute._plan.step import Step, step_label

AWKWARD = [
    "<script>alert(1)</script><img src=x onerror=alert(1)>",
    '"]; s9["x"] --> s1 </text></svg></div></details> ]]> <!--',
    "[bold red]rich[/] [/unopened] :smile: [link=file:x]a[/link]",
    "\x1b[2J\x1b]0;title\x07\x9b31m\x00\x08 over\rwrite",
    "abc\u202egnp.exe\u2066 \u2028 \ud83d \uffff",
    "$5 or $6, $$x^2$$ and \\(y\\)",
    "```\n# heading\n| a | b |\n![image](x.png) **bold** _slant_ ~~gone~~\n```",
    "%%{init: {'theme':'dark'}}%% #35; &amp; `code` fa:fa-car end direction LR",
    "1. first\n- second\n===\n    indented www.example.com",
    "在中国，100 人民币能买几束玫瑰花？🌹",
]
ACTIVE_MARKDOWN = [
    *AWKWARD,
    "![a](http://127.0.0.1:9/a.png) **b**",
    "![a][r]\n\n[r]: http://127.0.0.1:9/a.png\n\n# b",
    "[a](javascript:alert(1)) [b](data:text/html,x) <javascript:alert(1)> *c*",
    '[a](https://example.com/"onclick="alert(1))',
    '| a |\n|---|\n| <img src="http://127.0.0.1:9/a.png"> |',
    '```python" onclick="alert(1)\n<script>alert(1)</script>\n```',
    "```mermaid\nflowchart TD\n```",
    "```\nnever closed",
]
MARKDOWN = """\
## Roses
They cost **6 RMB**, says [the shop](https://example.com/prices).

| Flower | RMB |
| --- | --: |
| rose | 6 |

```python
total = sum(len("rose") * 6 for _ in range(2))  # twelve
```"""


def formatted():
    return result_of(Plan(), answer=MARKDOWN)


def roses():
    return Plan(
        steps=[
            Step(id=1, tool="search", args={"query": "rose price in Beijing"}, depends_on=[]),
            Step(id=2, tool="search", args={"query": "上海一束玫瑰花的价格"}, depends_on=[]),
            Step(
                id=3,
                description="Find the typical price in RMB",
                depends_on=[1, 2],
                tools=["convert"],
                returns={"price": "number"},
            ),
            Step(
                id=4,
                description="Count the bouquets",
                tool="calculator",
                args={"expression": "floor(100 / ${3.price})"},
            ),
        ],
        answer="100 RMB buys ${4} bouquets.",
    )


def chain(size=50):
    text = "第 {} 步：查询各个城市的玫瑰花价格，并且与上一步的结果进行比较，然后写出一段简短的说明"
    return Plan(steps=[Step(id=n, description=text.format(n)) for n in range(1, size + 1)])


def fan_out(size=50):
    reads = [
        Step(id=n, tool="population", args={"city": f"${{1[{n}]}}"}, depends_on=[])
        for n in range(2, size)
    ]
    first = Step(id=1, description="List the cities")
    return Plan(steps=[first, *reads, Step(id=size, description="Add them all up")])


def plan_saying(text):
    return Plan(
        steps=[
            Step(id=1, description=text, tools=[text], returns={text: text}),
            Step(id=2, tool=text, args={text: text}, for_each=[text]),
        ],
        answer=text,
        fallback=text,
    )


def result_of(plan, *, times=None, results=None, statuses=None, **changes):
    """Unless told otherwise, the steps take a second each, in order, and complete."""
    plan = plan.model_copy(deep=True)
    records = []
    for step in plan.steps:
        step.status = (statuses or {}).get(step.id, "completed")
        record = StepRecord(id=step.id, description=step_label(step), status=step.status)
        if step.status in ("completed", "failed"):
            record.started, record.finished = (times or {}).get(step.id, (step.id, step.id + 1))
            text = (results or {}).get(step.id, f"result {step.id}")
            setattr(record, "result" if step.status == "completed" else "error", text)
        records.append(record)
    usage = Usage(model_calls=2, input_tokens=1200, output_tokens=34)
    fields = {"run_id": "r1", "task": "How many roses?", "status": "completed", "usage": usage}
    fields |= {"duration": len(records) + 1, "outputs": {}} | changes
    return make_result(plan=plan, steps=records, **fields)


def finished():
    times = {1: (1, 2), 2: (1, 3), 3: (3, 4.5), 4: (4.5, 5)}
    return result_of(roses(), times=times, answer="100 RMB buys 2 bouquets.")


def failed():
    return result_of(
        roses(),
        statuses={3: "failed", 4: "skipped"},
        results={3: "No price was found"},
        status="partial",
        error="Step 3 failed: No price was found",
        answer="I could not find a price.",
    )


def pause(**fields):
    call = {"kind": "tool", "tool": "pay", "args": {"amount": 80}, "message": "Call pay?"}
    return Pause(id="p1", run_id="r1", **(call | fields))


def paused():
    statuses = {3: "pending", 4: "pending"}
    return result_of(roses(), statuses=statuses, status="paused", pause=pause())


def result_saying(text):
    """Everywhere but in the answer, which is Markdown."""
    plan = plan_saying(text)
    result = result_of(
        plan,
        statuses={2: "failed"},
        results={1: text, 2: text},
        run_id=text,
        task=text,
        status="partial",
        answer="An answer.",
        warnings=[text],
        error=text,
        pause=pause(message=text, tool=text, args={text: text}, plan=plan),
    )
    result.steps[0].tools_used = [text]
    return result


def event(kind, at=0, **fields):
    return getattr(events, kind)(run_id="r1", at=at, **fields)


def story():
    """A run with one of everything."""
    plan = roses()
    return [
        event("RunStarted", task="How many roses?"),
        event("StepPlanned", 0.5, step=plan.steps[0]),
        event("PlanReady", 1, plan=plan),
        event("StepStarted", 1, step_id=1, description=step_label(plan.steps[0])),
        event("StepStarted", 1, step_id=2, description=step_label(plan.steps[1])),
        event("ToolStarted", 1, step_id=1, tool="search", args=plan.steps[0].args),
        event("Retrying", 1.2, step_id=2, attempt=2, delay=0.5, error="timed out"),
        event("ToolFinished", 2, step_id=1, tool="search", result="45 RMB"),
        event("StepFinished", 2, step_id=1, status="completed", result="45 RMB"),
        event("StepFinished", 3, step_id=2, status="completed", result="五十元"),
        event("StepStarted", 3, step_id=3, description=plan.steps[2].description),
        event("Paused", 3, pause=pause()),
        event("ToolStarted", 3.5, step_id=3, tool="convert", args={"text": "五十"}),
        event("ToolFinished", 4, step_id=3, tool="convert", result="50"),
        event("StepFinished", 4.5, step_id=3, status="failed", error="no price"),
        event("Replanning", 4.5, reason="step 3 failed"),
        event("AnswerToken", 5, text="100 RMB buys "),
        event("RunFinished", 5, result=finished()),
    ]


def story_saying(text):
    return [
        event("RunStarted", task=text),
        event("PlanReady", plan=plan_saying(text)),
        event("StepStarted", step_id=1, description=text),
        event("ToolStarted", step_id=1, tool=text, args={text: text}),
        event("ToolFinished", step_id=1, tool=text, result=text),
        event("ToolFinished", step_id=1, tool=text, error=text),
        event("Retrying", attempt=2, delay=1, error=text),
        event("StepFinished", step_id=1, status="failed", error=text),
        event("Replanning", reason=text),
        event("Paused", pause=pause(message=text)),
        event("AnswerToken", text=text),
        event("RunFinished", result=result_saying(text)),
    ]
