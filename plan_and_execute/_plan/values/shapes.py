"""The shape of what a tool has returned: values in, a record out, and that record in words.

A record names each place in a result by its path, such as `result[].status`. Records only grow,
and merge in any order. `labels.py` decides which of a tool's own words one may hold.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from plan_and_execute._plan.resolving import fields_of, from_json_text, is_list, is_record
from plan_and_execute._plan.surprises import says_nothing_matches
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.labels import FIELD, Vocabulary, declared_fields, is_label
from plan_and_execute._plan.values.tables import Table, data_class, is_table, plain

MAX_VALUES = 12
_MAX_PLACES, _MAX_DEPTH, _MAX_SAMPLE, _MAX_PARSED, _MAX_CHARS = 120, 6, 200, 1_000_000, 1000
_MANY_RECORDS, _FEW = 8, 20
_TOP, _ITEM, _KEY, _VALUE, _PARSED = "result", "[]", "{key}", "{value}", "(json)"
_MISSING, _RECORD, _MORE, _JSON = "missing", "record", "more-keys", "JSON text"
_NO_MATCHES = "no-matches"
"""The kind of a read's text for an empty list. It does not show that any other text is usual."""
_DATE_TIME = re.compile(r"\d{4}([-/])\d\d\1\d\d(?:([ T])\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[-+][\d:]+)?)?")
_FORMATS = {
    "empty": re.compile(""),
    "YYYY-MM": re.compile(r"\d{4}-(?:0\d|1[0-2])"),
    "HH:MM": re.compile(r"\d\d?:\d\d"),
    "HH:MM:SS": re.compile(r"\d\d?:\d\d:\d\d"),
    "NN/NN/YYYY": re.compile(r"\d\d?/\d\d?/\d{4}"),
    "digits": re.compile(r"-?\d+"),
    "decimal": re.compile(r"-?\d+\.\d+"),
    "True/False": re.compile("True|False"),
    "true/false": re.compile("true|false"),
    "email": re.compile(r"[^\s@]+@[^\s@]+\.\w+"),
    "URL": re.compile(r"https?://\S+"),
}
_TYPES = {"list": "array", _RECORD: "object", "dict": "object", "None": "null"}
_TYPES |= {"int": "integer", "float": "number"}


def _label(text: str) -> str:
    if not is_label(text):
        raise ValueError("a text is at most five plain words")
    return text


_Label = Annotated[str, AfterValidator(_label)]
_Kind = Annotated[str, Field(pattern=r"^(?:[\w:/.+-]{1,40}|JSON text|text [\w:/.+ -]{1,32})$")]
_Path = Annotated[str, Field(pattern=rf"^result(?:\.{FIELD}|\[\]|\{{(?:key|value)\}}|\(json\))*$")]


class Shape(BaseModel):
    """What one tool has returned. Each list is sorted, so equal records are equal texts."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    kinds: dict[_Path, list[_Kind]] = {}
    values: dict[_Path, list[_Label] | None] = {}
    """Of each field that repeats. `None` once it has had too many."""
    texts: list[_Label] = []
    """The stock texts: whole results that have come back for different arguments."""
    once: dict[str, str] = {}
    """The digest of each text that may yet be one, with a byte of the digest of its arguments."""


def shape_of(tool: ToolSpec, calls: Sequence[tuple[Mapping[str, Any], Any]]) -> Shape:
    """What these calls show, each being its arguments and its result. It is for `learned`.

    Only a sample of a long list is looked at. `texts` are those that may prove to be stock.
    """
    calls = _sample(calls)
    words = Vocabulary(tool, (value for args, _ in calls for value in args.values()))
    kinds: dict[str, list[str]] = {}
    values: dict[str, list[str] | None] = {}
    results = [result for _, result in calls if not _is_for_empty(result, tool)]
    waiting = deque([(_TOP, 0, results, False)] * bool(results))
    while waiting and len(kinds) < _MAX_PLACES:
        path, depth, found, is_optional = waiting.popleft()
        here, inside = _opened(found, words, are_rows=path.endswith((_ITEM, _VALUE)))
        kinds[path] = sorted(here | ({_MISSING} if is_optional else set()))
        records = inside.pop(_RECORD, [])
        for name in dict.fromkeys(name for record in records for name in record):
            inside[f".{name}"] = [record[name] for record in records if name in record]
        values |= {f"{path}.{name}": seen for name, seen in _repeating(records, words)}
        for part, parts in inside.items() if depth < _MAX_DEPTH else ():
            is_optional = part[0] == "." and len(parts) < len(records)
            waiting += [(path + part, depth + 1, _sample(parts), is_optional)] * bool(parts)
    if len(results) < len(calls):
        kinds[_TOP] = sorted([*kinds.get(_TOP, ()), _NO_MATCHES])
    said = [(args, text) for args, text in calls if type(text) is str and words.may_be_stock(text)]
    once = merged(*(Shape(once={_mark(text): digest(args)[:2]}) for args, text in said)).once
    texts = sorted({text for _, text in said})
    return Shape(kinds=kinds, values=values, texts=texts, once=once)


def _is_for_empty(result: Any, tool: ToolSpec) -> bool:
    return tool.read_only and isinstance(result, str) and says_nothing_matches(result, tool)


def learned(known: Shape, new: Shape, is_private: Callable[[str], bool]) -> Shape:
    """`known` with what `shape_of` has found, less every name and text that is private."""
    hidden = {name for path in new.kinds for name in _names_in(path) if is_private(name)}
    kinds = {path: each for path, each in new.kinds.items() if hidden.isdisjoint(_names_in(path))}
    values = {p: seen for p, seen in new.values.items() if not any(map(is_private, seen or ()))}
    said = {_mark(text): text for text in new.texts if not is_private(text)}
    once = {mark: args for mark, args in new.once.items() if mark in said}
    shape = merged(known, Shape(kinds=kinds, values=values, once=once))
    return merged(shape, Shape(texts=[said[mark] for mark in said if shape.once.get(mark) == ""]))


def _mark(text: str) -> str:
    return digest(text)[:12]


def _names_in(path: str) -> list[str]:
    return re.findall(rf"\.({FIELD})", path)


def merged(*shapes: Shape) -> Shape:
    kinds: defaultdict[str, set[str]] = defaultdict(set)
    values: dict[str, list[str] | None] = {}
    once: dict[str, str] = {}
    for shape in shapes:
        for path, own in shape.kinds.items():
            kinds[path].update(own)
        for path, seen in shape.values.items():
            old = values.get(path, [])
            both = None if old is None or seen is None else sorted({*old, *seen})
            values[path] = both if both and len(both) <= MAX_VALUES else None
        for text, args in shape.once.items():  # blank, once its arguments have differed
            once[text] = args if once.get(text, args) == args else ""
    for path, found in kinds.items():
        parent, _, name = path.rpartition(".")
        lacking = (s for s in shapes if path not in s.kinds and _RECORD in s.kinds.get(parent, ()))
        if re.fullmatch(FIELD, name) and any(lacking):
            found.add(_MISSING)
    paths = sorted(sorted(kinds, key=lambda path: (len(path), path))[:_MAX_PLACES])
    texts = sorted({text for shape in shapes for text in shape.texts})[:MAX_VALUES]
    waiting = sorted(once.keys() - {*map(_mark, texts)})[: 2 * MAX_VALUES]
    return Shape(
        kinds={path: sorted(kinds[path]) for path in paths},
        values={path: values[path] for path in paths if path in values},
        texts=texts,
        once={text: once[text] for text in waiting},
    )


def _sample(items: Sequence[Any], most: int = _MAX_SAMPLE) -> list[Any]:
    """Spread evenly, by a stride that no short cycle in the items falls in with."""
    if len(items) <= most:
        return list(items)
    return [items[int(n * 0.6180339887 % 1 * len(items))] for n in range(most)]


def _opened(
    found: list[Any], words: Vocabulary, *, are_rows: bool
) -> tuple[set[str], dict[str, list[Any]]]:
    """The kinds of the values in one place, and what is inside them."""
    kinds: set[str] = set()
    inside: defaultdict[str, list[Any]] = defaultdict(list)
    to_parse, room = _MAX_PARSED, max(_MAX_SAMPLE // len(found), _FEW)
    for value in map(plain, found):
        if isinstance(value, str):
            is_parsed = value.lstrip()[:1] in ("{", "[") and (to_parse := to_parse - len(value)) > 0
            parsed = from_json_text(value) if is_parsed else value
            kinds.add(format_of(value) if parsed is value else _JSON)
            inside[_PARSED] += [parsed] * (parsed is not value)
        elif is_record(value) or (isinstance(value, tuple) and hasattr(value, "_fields")):
            kinds.add(_RECORD)
            extra = getattr(value, "model_extra", None) or {}  # which no class names
            own = {name: each for name, each in fields_of(value).items() if name not in extra}
            inside[_RECORD].append(declared_fields(own))
        elif isinstance(value, Mapping):
            if fields := words.fields(value, is_one_of_many=are_rows):
                kinds.update([_RECORD], [_MORE] * (len(fields) < len(value)))
                inside[_RECORD].append(fields)
            else:
                kinds.add("dict")
                inside[_KEY] += islice(value, _FEW)
                inside[_VALUE] += islice(value.values(), _FEW)
        elif is_table(value) or is_list(value):
            kinds.add("DataFrame" if data_class(value)[1] == "DataFrame" else "list")
            inside[_ITEM] += Table(value)[:room] if is_table(value) else _sample(value, room)
        else:
            is_nan = isinstance(value, float) and value != value
            name = re.sub(r"\W", "", type(value).__name__)[:40] or "object"
            kinds.add("None" if value is None else "NaN" if is_nan else name)
    return kinds, inside


def format_of(text: str) -> str:
    if len(text) > 300:
        return "str"
    if found := _DATE_TIME.fullmatch(text):
        dash, between, seconds, fraction, zone = found.groups("")
        time = f"{between}HH:MM{seconds and ':SS'}{fraction and '.f'}" if between else ""
        return f"text YYYY{dash}MM{dash}DD{time}{zone if zone in ('', 'Z') else '+HH:MM'}"
    return next((f"text {name}" for name, form in _FORMATS.items() if form.fullmatch(text)), "str")


def _repeating(
    records: list[dict[str, Any]], words: Vocabulary
) -> Iterator[tuple[str, list[str] | None]]:
    """Each field whose values repeat over many records. One that is read again counts once."""
    flat = ({n: v for n, v in each.items() if isinstance(v, str | int | float)} for each in records)
    distinct = {tuple(each.items()) for each in flat}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, value in (pair for each in distinct for pair in each):
        if isinstance(value, str):
            counts[name][value] += 1
    for name, count in counts.items():
        seen = sorted(value for value, times in count.items() if times > 1)
        is_repeating = count.total() >= max(_MANY_RECORDS, 2 * len(count))
        if is_repeating and (kept := words.categories(name, seen)):
            yield name, kept if len(count) <= MAX_VALUES else None


def json_types_of(shape: Shape) -> tuple[str, ...]:
    """The JSON types of the results. A text that holds JSON counts as what it holds."""
    kinds = {*shape.kinds.get(_TOP, ()), *shape.kinds.get(_TOP + _PARSED, ())}
    kinds -= {_JSON, _NO_MATCHES}
    types = ("string" if k == "str" or k.startswith("text ") else _TYPES.get(k, k) for k in kinds)
    return tuple(sorted(set(types)))


def in_words(shape: Shape) -> str:
    """Such as `list[{id: str(digits), state: str(e.g. "open")}]`. A long one loses its depths."""
    texts = (_described(shape, _TOP, depth) for depth in range(_MAX_DEPTH, -1, -1))
    return next((text for text in texts if len(text) <= _MAX_CHARS), "")


def _described(shape: Shape, path: str, depth: int) -> str:
    def inside(part: str) -> str:
        return (_described(shape, path + part, depth - 1) if depth else "") or "..."

    kinds, options = shape.kinds.get(path, []), []
    quoted = shape.texts if path == _TOP else shape.values.get(path) or []
    formats = [kind.removeprefix("text ") for kind in kinds if kind.startswith("text ")]
    for kind in kinds:
        if kind == _RECORD:
            paths = (each.rpartition(".") for each in shape.kinds if depth)
            names = [n for parent, _, n in paths if parent == path and re.fullmatch(FIELD, n)]
            marks = ("?" * (_MISSING in shape.kinds[f"{path}.{name}"]) for name in names)
            fields = (f"{n}{m}: {inside(f'.{n}')}" for n, m in zip(names, marks, strict=True))
            options.append(f"{{{', '.join([*fields, *['...'] * (_MORE in kinds)]) or '...'}}}")
        elif kind in ("list", "DataFrame"):
            options.append(f"{kind}[{inside(_ITEM)}]")
        elif kind == "dict":
            options.append(f"dict[{inside(_KEY)}, {inside(_VALUE)}]")
        elif kind == _JSON:
            options.append(f"str(JSON of {inside(_PARSED)})")
        elif kind not in (_MISSING, _MORE, _NO_MATCHES, "str") and not kind.startswith("text "):
            options.append(kind)
    notes = [f"e.g. {json.dumps(quoted, ensure_ascii=False)[1:-1]}"] if quoted else []
    if notes or "str" not in kinds:  # beside any other text, a format says nothing
        notes = [*formats, *notes]
    if notes or {"str", _NO_MATCHES} & {*kinds}:
        options.append(f"str({' or '.join(notes)})" if notes else "str")
    return "|".join(options)
