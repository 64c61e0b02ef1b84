"""Where in its step a call is made. A replay of the step comes to the same ids."""

import re
from typing import NamedTuple

_TEXT = re.compile(
    r"(?P<place>(?:<[\w. ]+>)*(?:\d+\.\d+(?:\.\w+\.\d+)? )?)(?:(?P<turn>\d{4,})\.?)?(?P<name>.*?)"
    r"(?P<about>/.*| around(?:/.*)?|)",
    re.DOTALL,
)
_OWN, _OWN_REPLY = "own ", "own reply "


class CallId(NamedTuple):
    """A call, a model's reply, or a question about either. The empty id is none of them.

    Ids sort in the order of a model's turns and calls. `str` gives the stored form, which must
    never change.
    """

    place: str = ""
    """In code: the request that it belongs to. See `_code/places.py`.

    In a sub-plan it begins with the sub-step's scope. See `tries.py`.
    """
    turn: int = -1
    """Which of a model's replies it is, or asked for it. -1 where no model did."""
    name: str = ""
    """Which call. A reply has none."""
    about: str = ""
    """Which question about that call or reply."""

    @classmethod
    def direct(cls, place: str = "", number: int = 1) -> "CallId":
        """A call that the plan itself makes. An override may ask for it more than once."""
        return cls(place, name=f"call {number}")

    @classmethod
    def own(cls, name: str) -> "CallId":
        """Something that the user's own code does, round the gate."""
        return cls(name=_OWN + name)

    @classmethod
    def own_reply(cls, place: str, name: str) -> "CallId":
        """What a model or a planner told the user's own code."""
        return cls(place, name=_OWN_REPLY + name)

    @classmethod
    def parse(cls, text: str) -> "CallId":
        """The id that was stored as this text."""
        found = _TEXT.fullmatch(text)
        assert found is not None  # every part may be empty
        return cls(found["place"], int(found["turn"] or -1), found["name"], found["about"])

    def __str__(self) -> str:
        turn = "" if self.turn < 0 else f"{self.turn:04}." if self.name else f"{self.turn:04}"
        return self.place + turn + self.name + self.about

    def __bool__(self) -> bool:
        return self != _NONE

    @property
    def is_gated(self) -> bool:
        """Whether the call passed the gate, which can therefore replay it."""
        return bool(self) and not self.name.startswith(_OWN)

    @property
    def is_reply(self) -> bool:
        return self.turn >= 0 and not self.name

    @property
    def is_own_reply(self) -> bool:
        return self.name.startswith(_OWN_REPLY)

    @property
    def is_nested(self) -> bool:
        """Whether it is a sub-step's."""
        return self.place.startswith("<")

    def inside(self, scope: str) -> "CallId":
        """A sub-step's id, as its step has it."""
        return self._replace(place=scope + self.place)

    def out_of(self, scope: str) -> "CallId":
        return self._replace(place=self.place.removeprefix(scope))

    @property
    def subject(self) -> "CallId":
        """The call or the reply that a question is about."""
        return CallId(self.place, self.turn, self.name)

    def call(self, position: int, *, is_added: bool = False) -> "CallId":
        """A call in this reply. One that middleware added is counted apart."""
        return self._replace(name=f"{'+' * is_added}{position:03}")

    def changed_to(self, asked: str) -> "CallId":
        """Another call than the one that was made here before."""
        return self._replace(name=f"{self.name}+{asked}")

    def approval(self, slot: int) -> "CallId":
        """The question whether one call may be made. The next call here has the next slot."""
        return self.question(f"confirm {slot}")

    def question(self, which: str | int) -> "CallId":
        return self._replace(about=f"{self.about}/{which}")

    def part(self, position: int) -> "CallId":
        """One call of a question that asks about several."""
        return self._replace(about=f"{self.about}.{position}")

    def around(self) -> "CallId":
        """The middleware's hooks before and after a tool step's call."""
        return self._replace(about=" around")


_NONE = CallId()
