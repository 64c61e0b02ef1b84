"""The calculator: `notation` reads text, `grammar` orders the work and `arithmetic` does it.

Python's own parser, and so simpleeval, does not serve. It has no `6!`, `25%` or `√2`, reads
`2^10` as exclusive or, and has turned `0.1` into a binary float before an evaluator sees it.
"""

from typing import Annotated

from langchain_core.tools import StructuredTool, ToolException
from pydantic import BaseModel, BeforeValidator

from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute.tools._calculator.grammar import evaluate


class CalculatorInput(BaseModel):
    # An argument that is one whole reference arrives as the number itself.
    expression: Annotated[str, BeforeValidator(to_text)]


def _calculate(expression: str) -> int | float:
    try:
        return evaluate(expression)
    except ToolException as refusal:
        reason = excerpt(str(refusal), 400)
        raise ToolException(f"Cannot calculate {excerpt(expression, 120)!r}: {reason}.") from None


calculator = StructuredTool.from_function(
    _calculate,
    name="calculator",
    description=(
        "Evaluate arithmetic, such as (12.5 + 3) * 4. "
        "Has + - * / ** %, sqrt, floor, ceil, round, sum, min, max, mean, log."
    ),
    args_schema=CalculatorInput,
    metadata={"read_only": True},
)
