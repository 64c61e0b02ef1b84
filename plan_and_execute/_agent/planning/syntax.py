"""The two languages in which a model may write a plan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from plan_and_execute._agent.planning import prompts
from plan_and_execute._agent.planning.programs import ProgramReader
from plan_and_execute._agent.planning.reading import PlanReader
from plan_and_execute._core.plan import Plan, plan_json
from plan_and_execute._core.program.writing import write_program
from plan_and_execute._engine.settings import RunSettings

PlanFormat = Literal["json", "python"]


@dataclass(frozen=True)
class PlanSyntax:
    instructions: str
    describe_run: Callable[[RunSettings], str]
    write_example: Callable[[Plan], str]
    reader: type[PlanReader]


JSON = PlanSyntax(prompts.INSTRUCTIONS, prompts.describe_run, plan_json, PlanReader)
PYTHON = PlanSyntax(
    prompts.PROGRAM_INSTRUCTIONS, prompts.describe_run_in_python, write_program, ProgramReader
)
