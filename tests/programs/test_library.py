"""The standard library in code, held against CPython's."""

import os
import time
from datetime import datetime, timedelta
from random import Random

import pytest

from tests.programs.running import run_code, value_of
from tests.support.builders import Spy

IMPORTS = """import ast, calendar, cmath, csv, heapq, html, io, itertools, json, operator
import os.path, re, statistics, string, sys, textwrap, urllib.parse, uuid
import bisect, copy, functools, hashlib, math, random, typing
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath as Path
from zoneinfo import ZoneInfo
"""


def assert_as_in_cpython(cases):
    """Each case is statements and then an expression, on one line. Errors must agree in kind."""
    program = IMPORTS + "found = []\n"
    for case in cases:
        *start, last = case.split(" ⏎ ")
        program += "try:\n" + "".join(f"    {line}\n" for line in start)
        program += f"    found.append({last})\n"
        for kind in ("re.error", "LookupError", "TypeError", "ValueError", "SyntaxError"):
            program += f"except {kind}:\n    found.append('raised {kind}')\n"
    exec(program.replace("os.path", "posixpath"), names := {})
    found = value_of(f"{program}found")
    pairs = zip(cases, map(repr, found), map(repr, names["found"]), strict=True)
    assert [each for each in pairs if each[1] != each[2]] == []


EVERYDAY = r"""
h = [5, 1, 8, 3, 3, 9, 2] ⏎ heapq.heapify(h) ⏎ heapq.heappush(h, 0) ⏎ [heapq.heappop(h), heapq.heappushpop(h, 4), heapq.heapreplace(h, 7), h]
[heapq.nlargest(2, ['bb', 'a', 'cc'], key=len), heapq.nsmallest(1, (n for n in [2, 1])), list(heapq.merge([1, 4], [2, 3]))]
heapq.heappop([])
[operator.itemgetter(1, 0)('ab'), operator.attrgetter('year')(date(2020, 1, 1)), list(map(operator.mul, [2], [3])), operator.not_(0)]
[string.digits, string.capwords('a b'), string.Template('$a ${b}').substitute({'a': 1}, b=2), string.Template('$a').safe_substitute()]
string.Template('$a').substitute()
[calendar.monthrange(2024, 2)[1], calendar.month_name[3], list(calendar.day_abbr), calendar.isleap(1900)]
u = uuid.uuid5(uuid.NAMESPACE_DNS, 'a') ⏎ [u, str(u), u.hex, u.version, repr(u), u == uuid.UUID(u.hex), isinstance(u, uuid.UUID), len({u, uuid.UUID(str(u))})]
uuid.UUID('nonsense')
ZoneInfo('No/Where')
list(csv.DictReader(io.StringIO('a,b\r\n1,"x\ny"\n')))
out = io.StringIO() ⏎ csv.writer(out).writerows([[1, 'a,b'], [2, None]]) ⏎ out.seek(0) ⏎ [out.readline(), out.read(1), out.write('!'), out.getvalue()]
io.StringIO('a\rb\r\nc\nd', newline='').readlines()
ast.literal_eval("[(1, 'a'), {'b': None}, 1e3]")
ast.literal_eval('1 +')
ast.literal_eval('f()')
[os.path.join('a', '/b', 'c'), os.path.splitext('a/.b.c'), os.path.basename(Path('a/b')), os.path.normpath('a/../../b/'), os.path.commonpath(['a/b', 'a/c'])]
p = 'x' / Path('a') / 'b.tar.gz' ⏎ p /= 'c.txt' ⏎ [str(p), p.stem, p.parent.suffixes, p.parts, f'{p.with_suffix(".md")}', str(p.parents[1]), p == Path(str(p)), p == str(p), p.relative_to('x').as_posix()]
u = urllib.parse.urlparse('https://A.example:8/p?q=1&q=é#f') ⏎ [u.netloc, u.hostname, u.port, urllib.parse.parse_qs(u.query), u._replace(query='').geturl(), urllib.parse.urlencode({'a': 'b c'})]
[statistics.correlation([1, 2, 4], [2, 4, 7]), statistics.linear_regression([1, 2], [2, 5]).slope, statistics.mean(Decimal(n) for n in '12')]
try: ⏎     r = statistics.mean([]) ⏎ except statistics.StatisticsError: ⏎     r = 0 ⏎ r
['a.b'.translate(str.maketrans('a', 'x', '.')), '{a:>3}{{b}}{c}'.format_map(defaultdict(str, a=1))]
[textwrap.wrap('aa bb cc', 5), textwrap.dedent('  a\n   b'), html.unescape('&lt;'), cmath.polar(1j), sys.maxsize]
d = OrderedDict(a=1, b=2, c=3) ⏎ d.move_to_end('a') ⏎ d.move_to_end('c', last=False) ⏎ [d.popitem(last=False), list(d.items())]
s = {1, 2, 3} ⏎ s.difference_update([1]) ⏎ s.intersection_update([2, 3, 4]) ⏎ s.symmetric_difference_update([3, 5]) ⏎ sorted(s)
[sorted(set.intersection(*[{1, 2}, {2}])), str.upper('a'), dict.fromkeys('a'), date.isoformat(date.min), list(map(str.isdigit, 'a1'))]
[hasattr('a', 'upper'), hasattr({}, 'get'), hasattr([], '__len__'), hasattr(1, 'upper'), getattr('a', 'upper')(), getattr(1, 'no', 2)]
json.dumps([date.min], default=lambda o: o.isoformat() if hasattr(o, 'isoformat') else 0)
['né'.encode('latin-1'), b'\xe9'.decode('cp1252'), (258).to_bytes(2, 'big'), int.from_bytes(b'a', 'big'), (3).real]
'a'.encode('no such')
int('monty')
[sorted(map(Path, ['b', 'a/c', 'a']))[1].name, type(uuid.UUID(int=1)).__name__, datetime.today() > datetime.min]
list(itertools.accumulate([timedelta(7)], initial=datetime(2026, 3, 25, 9, tzinfo=ZoneInfo('Europe/Berlin'))))
try: ⏎     {}.pop(5) ⏎ except KeyError as e: ⏎     r = e.args ⏎ r
[sorted(['１２', '3'], key=int), max(['１２', '3'], key=float), Path('a/b.gz').match('*.gz'), date(2026, 2, 1).timetuple().tm_yday]
P = namedtuple('P', 'a b') ⏎ [json.dumps({'p': P(1, [P(2, 3)])}), json.dumps([P(1, {2})], default=str, indent=1)]
json.dumps([{1}])
t = datetime(2026, 3, 28, tzinfo=ZoneInfo('Europe/Paris')) ⏎ [format(t, '%H %Z'), json.dumps([t], default=lambda o: o.astimezone(UTC).isoformat())]
t = datetime(2026, 3, 28, tzinfo=ZoneInfo('Europe/Paris')) ⏎ [list(f(lambda n: (t + timedelta(n)).dst(), [2, 0, 3])) for f in (itertools.takewhile, itertools.dropwhile, itertools.filterfalse)]
[functools.reduce(lambda a, b: a + html.unescape(b), ['a', '&lt;']), list(itertools.starmap(calendar.leapdays, [(1, 9)]))]
it = iter([1, 5, 2]) ⏎ [list(itertools.takewhile(lambda n: n < 3, it)), list(it), list(itertools.filterfalse(None, [0, 1]))]
functools.reduce(max, [])
out = io.StringIO() ⏎ csv.writer(out, quoting=csv.QUOTE_ALL).writerow([1, None]) ⏎ out.getvalue()
[int('１２'), float('１.５'), list(map(int, '１2'))]
try: ⏎     raise RuntimeError(12, 'a') ⏎ except RuntimeError as e: ⏎     r = [e.args, str(e)] ⏎ r
try: ⏎     {1: 2}[5] ⏎ except KeyError as e: ⏎     r = [e.args, str(e), f'{e}'] ⏎ r
d = timedelta(minutes=90 / 2) ⏎ d *= 1.5 ⏎ [d, timedelta(hours=1.5) / 2.5, 0.1 * d]
[(k, len(list(g))) for k, g in itertools.groupby(['20240305', '20240306'], lambda t: date.fromisoformat(t).month)]
m = re.match(r'(?P<a>a(b))(c)?', 'ab') ⏎ [m.lastindex, m.lastgroup, m.groups(0), m.re.pattern, m.re.groups, dict(m.re.groupindex), m.start('a'), m.expand(r'\2'), isinstance(m, re.Match)]
[re.subn('a', 'b', 'aa'), re.search(pattern='paid$', string='paid\n').span(), re.findall('a (b) # (c\n$', 'ab\n', re.X), next(re.finditer('a', 'a'))[0]]
"""  # noqa: E501


def test_everyday_uses():
    assert_as_in_cpython(EVERYDAY.strip().split("\n"))


def test_regular_expressions():
    random, cases = Random(0), []
    atoms = [
        r"a",
        r"b",
        r".",
        r"\w",
        r"\W",
        r"\d",
        r"\D",
        r"\s",
        r"\S",
        r"[\w-]",
        r"[^\W\d]",
        r"[^a\s]",
        r"(a)",
        r"(?P<n>\w)",
        r"(a|b(\d))",
        r"(?:\d|_)",
    ]
    for _ in range(400):
        chosen = random.sample(atoms, random.randint(1, 3))
        repeats = ["", "", "+", "+?", "{1,2}", "*", "*?", "?"]
        pattern = "".join(each + random.choice(repeats) for each in chosen)
        pattern = random.choice(["", "", "^", r"\b", "(?<!a)", "|", "(?a)", "(?i)"]) + pattern
        pattern += random.choice(["", "", "$", r"\b", r"\B", r"\Z"])
        text = "".join(random.choices("aaabbA1_ -\n\x1cü²\uff11कि", k=random.randint(1, 9)))
        bounds = random.choice(["", "", ", 1", ", 2", ", 2, 6"])
        start = f"p = re.compile({pattern!r}, {random.choice(['0', 're.A', 're.M', 're.S'])}) ⏎ "
        way = random.choice(["search", "match", "fullmatch"])
        cases += [
            f"{start}m = p.{way}({text!r}{bounds}) ⏎ [m and (m.span(), m.groups(), m.lastindex), "
            f"p.findall({text!r}{bounds}), p.split({text!r}), p.sub(r'\\g<0>_', {text!r})]"
        ]
    assert_as_in_cpython(cases[:200])
    assert_as_in_cpython(cases[200:])


def test_a_modules_constant_is_there_in_each_run():
    code = "import uuid\nuuid.uuid5(uuid.NAMESPACE_DNS, 'a').version"
    assert [value_of(code), value_of(code)] == [5, 5]


def test_empty_matches_in_a_long_text():
    code = "import re\nlen(re.findall('.*', text))"
    assert value_of(code, args={"text": ("x" * 99 + "\n") * 1000}, max_code_megabytes=32) == 2001


def test_a_dollar_on_a_long_text():
    code = "import re\n[re.search(r'total: (\\d+)$', text + end)[1] for end in ('', '\\n')]"
    assert value_of(code, args={"text": "x" * 1_100_000 + "total: 5"}) == ["5", "5"]


@pytest.fixture(params=["UTC", "America/New_York"])
def local_zone(request, monkeypatch):
    if os.name == "posix":
        monkeypatch.setenv("TZ", request.param)
        time.tzset()
    yield
    monkeypatch.undo()
    getattr(time, "tzset", int)()


def test_dates(local_zone):
    random, cases = Random(0), []
    zones = [f"ZoneInfo({key!r})" for key in ("Europe/Berlin", "America/New_York", "Asia/Tokyo")]
    changes = [datetime(2026, 3, 8), datetime(2026, 3, 29), datetime(2026, 10, 25)]
    uses = """a + d; d + a; a - d; (a + d) - a; a - a.astimezone(Z); (a + d).isoformat(); str(a - d)
    a.astimezone(Z); a.astimezone(); a.astimezone(UTC) + d; a.replace(month=7).utcoffset()
    a.replace(tzinfo=Z); (a + d).timestamp(); f'{a + d:%H:%M %Z %z}'; (a - d).tzname(); a.dst()
    str(a.tzinfo); datetime.fromtimestamp(a.timestamp()); datetime.fromtimestamp(1.78e9, Z)
    datetime.combine(a.date() + d, a.timetz()); sum([d, d], a); a.replace(fold=1).utcoffset()
    x = {0: a} ⏎ x[0] += d ⏎ a -= d ⏎ [x, a]; date.fromtimestamp(a.timestamp()); a.ctime()"""
    for use in [each.strip() for each in uses.replace("\n", ";").split(";")] * 6:
        moment = random.choice(changes) + timedelta(minutes=30 * random.randint(-8, 8))
        zone = random.choice([*zones, "None", "timezone(timedelta(hours=1), 'CET')"])
        start = f"a = datetime{moment.timetuple()[:5]}.replace(tzinfo={zone}) ⏎ "
        start += f"d = timedelta(hours={random.choice([1, 2.5, 24, 168])}) ⏎ "
        cases.append(f"{start}Z = {random.choice(zones)} ⏎ {use}")
    days = ["2024-03-05", "20240305", "2024-W10-2", "0", "2024-02-30"]
    times = ["", "T10:00", " 10:00:01.1234567Z", "T1000+0100", "T10:00:01.5-03:30", "T24:30"]
    texts = [day + rest for day in days for rest in times]
    cases += [f"{kind}.fromisoformat({text!r})" for text in texts for kind in ("date", "datetime")]
    assert_as_in_cpython(cases[:150])
    assert_as_in_cpython(cases[150:])


def test_strptime():
    texts = [" 2026-03-04", "2026-3-4", "26-03-04", "4March2026", "04 Mar 2026", "04 March 2026"]
    texts += ["12:00", "10:30pm", "10:30 PM", "23:59:60", "10:00+08", "10:00+0800", "3/4/2026"]
    layouts = ["%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%I:%M", "%I:%M %p", "%H:%M %p", "%H:%M:%S"]
    layouts += ["%H:%M%z", "%-m/%-d/%Y", "%y-%m-%d"]
    assert_as_in_cpython([f"datetime.strptime({t!r}, {f!r})" for t in texts for f in layouts])


@pytest.mark.parametrize(
    "line",
    [
        "re.findall('a'.encode(), b'a')",
        "Path('b') < Path('a')",
        "range(3).index(1)",
        "range(3).start",
        "re.search('a$', 'x' * 1_100_000 + '\\na\\n')",
        "OSError(2, 'a').errno",
        "re.findall('(?i)É', 'é', re.A)",
        "getattr(os, 'listdir')",
        "date(2024, 1, 1) == '2024-01-01'",
        "date(2024, 1, 1) in ['2024-01-01']",
        "(1).to_bytes(10**10, 'big')",
        "('a' * 10**5).translate({97: 'b' * 10**5})",
        "string.Template('$a' * 10**5).substitute(a='b' * 10**5)",
        "textwrap.wrap('a' * 10**6, 1)",
        "textwrap.fill('\\t', tabsize=10**10)",
        "statistics.mean([Decimal('1e999999999')])",
    ],
)
def test_what_is_lacking_cannot_be_caught(line):
    result = run_code(f"{IMPORTS}try:\n    {line}\nexcept Exception:\n    pass")
    assert "This is not available" in result.error


def test_the_real_library_works_within_the_time_limit():
    code = "import html\nwhile True:\n    html.unescape('&lt;' * 10**5)"
    assert "code_timeout" in run_code(code, code_timeout=0.2).error


def test_the_real_library_is_no_call_and_has_no_limit_on_calls():
    result = run_code("import calendar\nsum(map(calendar.isleap, range(40)))", max_items=1)
    assert (result.outputs[1], list(result.calls)) == (10, [])


def test_a_tools_key_error_has_its_key():
    code = "try:\n    look()\nexcept KeyError as error:\n    found = error.args\nfound"
    assert value_of(code, [Spy("look", KeyError(5)).tool]) == (5,)
