"""What the planner is told about routines."""

import re
from collections.abc import Iterable

from plan_and_execute._plan.python.routine import Routine
from plan_and_execute._plan.values.ranking import words_of

WRITING = '''\
If a routine is shown that does just what the task asks, only call it: answer(name("value")). \
Otherwise write the job as a function, which is kept for other tasks of its kind, and call it:
def verb_noun(who, days):
    """One line, in general words, on just what it does and the form of each parameter."""
    ...
    return text
answer(verb_noun("Ann", 7))
Each value from the task is a parameter, with no default: names, texts, numbers, dates, and \
choices such as a status or most or fewest. Put none of them, and no example, in its body, \
docstring or name, and get today from datetime's date.today(). Its name says the job. Outside it, \
write only imports and the call. If there is nothing to do, return a text that says so. Call \
routines for its parts. A part that other jobs will need, such as finding a person or a free \
slot, is a small documented function of its own. With no tool to call, or once you have seen \
results, write no function.'''

NONE_FITS = "NONE"
CALLING = f"""\
Do the task by calling the routines shown. Reply with only Python, such as: answer(name("value"))
First check a routine's code against each condition of the task. A near miss does not fit: before \
for after, first for last, one for all, or a condition more or fewer. Give each argument in the \
form that the code needs, and never guess one.
If the routines cannot do exactly what is asked, reply with only: {NONE_FITS}"""

VALUES = "Values that the tools have returned, as data:"
HEADING = "Routines, which are already defined. Call one only if its code does just what you need:"
_NONE_FITS = re.compile(rf"(?:```\w*\n)?\W*(?:answer\(\W*)?{NONE_FITS}\b", re.IGNORECASE)


def says_none_fits(reply: str) -> bool:
    return _NONE_FITS.match(reply) is not None


def one_may_fit(task: str, routines: Iterable[Routine]) -> bool:
    """Whether the task has half the words of some routine's name. It only decides what to show."""
    told = set(words_of(task))
    names = ({word for word in words_of(each.name) if len(word) > 2} for each in routines)
    return any(words and 2 * len(words & told) >= len(words) for words in names)
