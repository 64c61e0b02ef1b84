"""Finding the program in a planner's reply."""

import re
import textwrap

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.replies.json_search import visible_text

_BLOCK = re.compile(
    r"^ {0,3}(?P<fence>`{3,}+)(?P<language>[^`\n]*+)\n(?P<code>.*?)(?:^ {0,3}(?P=fence)|\Z)",
    re.MULTILINE | re.DOTALL,
)
_JSON_PLAN = re.compile(r"""\s*+\{\s*+"(?:steps|answer)"\s*+:""")
_PYTHON = ("", "py", "python", "python3")


def program_in(reply: str) -> str | None:
    """The reply's one code block, or else all of it. `None` if it is a plan in JSON.

    Raises:
        PlanError: It is empty, or holds several programs.
    """
    text = visible_text(reply)
    blocks = [] if _is_bare(text) else list(_BLOCK.finditer(text))
    if _JSON_PLAN.match(blocks[0]["code"] if blocks else text):
        return None
    in_python = (block["code"] for block in blocks if block["language"].strip().lower() in _PYTHON)
    programs = list(dict.fromkeys(textwrap.dedent(code).rstrip() for code in in_python))
    if len(programs) > 1:
        raise PlanError("The reply has several code blocks. Write the program as one.")
    if not (program := programs[0] if programs else text).strip():
        raise PlanError("The reply is empty.")
    return program


def _is_bare(text: str) -> bool:
    """A fence that comes inside a long string is part of the program."""
    before = text.partition("```")[0]
    return before.count('"""') % 2 == 1 or before.count("'''") % 2 == 1
