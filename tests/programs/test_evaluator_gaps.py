"""What Monty lists as its limitations. Each that code can reach is mended or refused."""

import pytest

from plan_and_execute import PlanError
from tests.programs.running import run_code
from tests.programs.test_library import IMPORTS, assert_as_in_cpython
from tests.support.builders import Spy

MENDED = r"""
[set.intersection({1, 2}, {2}, {2, 3}), {1}.union([2], [3]), {1, 2, 3}.difference([1], [2]), {1}.union(), frozenset([1]).union([2], [3])]
s = {1} ⏎ s.update([2], [3]) ⏎ s
b'ab'.translate(None, b'a')
bytes.maketrans(b'a', b'b')[97]
bytes([65, 66])
b'%d' % 1
slice(1, 5).indices(3)
x = float('nan') ⏎ [[x] == [x], x in [x], [x].count(x)]
complex('١j')
(1j).conjugate()
int('١٢', 10)
c = Counter(a=2) ⏎ e = c.elements() ⏎ [list(e), list(e)]
next(Counter(a=2).elements())
[repr(Counter('aab')), repr(defaultdict(list)), repr(deque([1], 2))]
OrderedDict(a=1, b=2) == OrderedDict(b=2, a=1)
P = namedtuple('P', 'x y', defaults=[1]) ⏎ [P._make([1, 2]), P(1), P._fields, P(1)._replace(x=3)]
re.findall(r'[^,]*', 'a,b')
[re.sub('x*', '-', 'axb'), re.split(r'\s*', 'a b'), re.split(r'(x*)', 'axb'), re.findall('a*?', 'aa'), re.findall('|a', 'a'), re.split(r'\b', 'a b')]
re.match('a', 'a').pos
re.compile(re.compile('a'), re.I)
re.findall(r'a{,2}', 'aaa')
re.findall(r'{\w}', '{a}')
try: ⏎     raise ValueError(1, 'a') ⏎ except ValueError as e: ⏎     r = [repr(e), f'{e!r}'] ⏎ r
try: ⏎     {}[1] ⏎ except KeyError as e: ⏎     r = repr(e) ⏎ r
try: ⏎     assert 0, 5 ⏎ except AssertionError as e: ⏎     r = e.args ⏎ r
repr(datetime(2026, 1, 1, tzinfo=ZoneInfo('Europe/Berlin')))
str([datetime(2026, 1, 1, tzinfo=ZoneInfo('Europe/Berlin'))])
f"{ {'a': datetime(2026, 1, 1, tzinfo=ZoneInfo('Europe/Berlin'))} }"
list(map(timedelta, [1.5]))
timedelta(1, 2, 3, 4, 5)
[date.fromordinal(5), date(2020, 1, 1).toordinal(), datetime.fromordinal(5)]
date(2020, 1, 1).fromisoformat('2021-01-01')
datetime.strptime('12:30', '%H:%M')
[f'{date(2020, 1, 1):>12}', f'{time(1):%H}']
[time.fromisoformat('T12:30'), date(2020, 1, 1).replace(2021)]
[timedelta(1) // 2, timedelta(1) / timedelta(2), abs(-timedelta(1)), timedelta(1) % timedelta(hours=5)]
list(itertools.chain.from_iterable([[1], [2]]))
functools.partial(max, 1).args
copy.deepcopy([Path('a'), re.compile('a').pattern])[0].name
[statistics.quantiles([1, 2, 3]), statistics.fmean([1, 2], [1, 3]), statistics.stdev([Decimal(1), Decimal(2)])]
random.Random(1).sample(range(10), 3)
typing.List[int] is not None
isinstance(1, int | None)
typing.cast(int, 1)
[Decimal('1.5').quantize(Decimal(1)), round(Decimal('1.25'), 1), f'{Decimal("1.5"):,.2f}', Decimal(1).as_tuple()[0]]
[(5).bit_length(), (5).bit_count(), 1.5.is_integer(), 1.5.as_integer_ratio(), 1.5.hex(), float.fromhex('0x1p0')]
[{'a': 1}.keys() & ['a'], {'a': 1}.items() - set(), list(reversed({'a': 1}.items())), {'a': 1}.keys() <= {'a'}]
list(map([1].__contains__, [1]))
max({'a': 1}, key={'a': 1}.__getitem__)
bisect.bisect([(1, 2)], 1, key=lambda p: p[0])
[math.floor(Decimal('1.5')), math.sqrt(Decimal(4)), math.log(3**700)]
['a b'.split(sep=' ', maxsplit=1), 'a'.center(4, '*'), 'ǆ'.title(), 'a\x1cb'.splitlines(), 'a\x1cb'.split(), '\x1ca'.strip(), '²'.isdigit(), '½'.isnumeric(), 'ि'.isalpha()]
[round(2.675, 2), round(25, -1), 1e16, 7 // -2, -7 % 2.5, divmod(-7, 2), 10**20 / 3, True + True]
x = [1, 2, 3] ⏎ x[::2] = 'ab' ⏎ x *= 2 ⏎ x
[next(csv.reader(['a;b'], delimiter=';')), csv.DictReader(['a', '1']).fieldnames]
min([], default=1, key=len)
sum([[1], [2]], [])
isinstance((x for x in []), list)
len(list(iter([1, 2].pop, 1)))
[type('A', (), {'x': 1})().x, isinstance(int, type), type(int) is type]
g = [1] ⏎ for _ in range(100): g = (x for x in g) ⏎ list(g)
def f(n): return max([n - 1], key=f) if n else 0 ⏎ f(100)
def f(n): return p(n - 1) if n else 0 ⏎ p = functools.cache(f) ⏎ f(200)
[1 ** 2**40, (-1) ** 2**70, 0 ** 2**40]
int('1' * 5000)
heapq.nlargest(1.5, [1, 2])
operator.attrgetter('upper')('a')()
s = io.StringIO('abc\nd') ⏎ [s.readline(1), s.readline(9), s.seek(0, 1), s.read(None), s.seek(0), s.seek(0, 2)]
s = io.StringIO() ⏎ s.close() ⏎ s.getvalue()
s = io.StringIO() ⏎ s.close() ⏎ s.write('a')
[Path('a\\b').name, os.path.basename(b'a/b'), urllib.parse.quote('é', encoding='latin-1')]
d = datetime(2024, 10, 27, 1, 30, fold=1, tzinfo=ZoneInfo('Europe/London')) ⏎ [d.utcoffset(), d.dst(), d.fold]
import array ⏎ from enum import Enum ⏎ 1
"""  # noqa: E501
REFUSED_BY_THE_CHECK = r"""
d = {} ⏎ [d['a'] for d['a'] in [1]]
isinstance({}, OrderedDict)
datetime(2020, 1, 1, fold=1).fold
datetime.combine(date.min, time(fold=1)).time().fold
json.loads('{"a": 1}', object_hook=len)
json.loads('{"a": 1}', object_pairs_hook=list)
json.loads('"a\nb"', strict=False)
json.dumps([1], check_circular=False)
json.dumps([1], cls=None)
re.findall(b'a', b'a')
try: ⏎     re.compile('(') ⏎ except re.error as e: ⏎     r = e.pos ⏎ r
try: ⏎     json.loads('[') ⏎ except ValueError as e: ⏎     r = e.msg ⏎ r
o = io.StringIO() ⏎ print(1, file=o) ⏎ o.getvalue()
import decimal ⏎ c = decimal.getcontext() ⏎ c.prec = 6
from fractions import Fraction ⏎ Fraction(1)
"""
REFUSED_WHILE_RUNNING = r"""
pow(3, -1, 7)
list(enumerate('ab', start=2**63))
def f(): pass ⏎ f.__name__
def f(): pass ⏎ f.tag = 1 ⏎ 1
[type(enumerate([])).__name__, type(map(str, [])).__name__, type(x for x in []).__name__]
[hash(2**62), hash(1.5), hash(-1), hash((1, 2))]
repr(OrderedDict(a=1))
P = namedtuple('P', 'x y') ⏎ f = P(1, 2)._asdict ⏎ f()
d = deque([1, 2]) ⏎ del d[0] ⏎ list(d)
re.match('a', 'a').regs
re.match('(?=a)*a', 'a')[0]
re.match('a{5000000}', 'a')
re.match(r'(?i)(σ)\1', 'Σς') is None
try: ⏎     ValueError('a').add_note('b') ⏎ except AttributeError as e: ⏎     r = 0 ⏎ 1
str(OSError(2, 'a'))
timezone(timedelta(microseconds=1))
json.loads('[' * 250 + ']' * 250) and 1
json.dumps([1, 2], separators=';:')
json.loads('"\\ud83d"').isascii()
chr(0xD800).isascii()
list(itertools.islice(itertools.count(Decimal(1)), 2))
len({itertools.count()})
f = functools.cache(abs) ⏎ g = f.cache_clear ⏎ g()
list(copy.copy(iter([1])))
r = random.Random(1) ⏎ f = r.random ⏎ f()
random.Random(1).randrange(2**70)
[str(b'\xe9', 'latin-1'), bytes('é', 'latin-1')]
b'\xff'.decode(errors='surrogateescape').isascii()
h = hashlib.md5() ⏎ f = h.update ⏎ f(b'a') ⏎ h.hexdigest()
[f('１２') for f in (int, float)]
getattr(ValueError(), 'code', 1)
isinstance([], typing.List)
Decimal('1' * 5000) > 0
[range(5).count(1), range(5).index(1), range(5).stop]
sorted([Path('b'), Path('a')])[0] < Path('b')
type('A', (dict,), {})
(x for x in [1]).close()
(x for x in [1]).send(None)
copy.copy(io.StringIO())
io.StringIO().writelines(['a'])
urllib.parse.urldefrag('a#b').geturl()
time(12, tzinfo=ZoneInfo('Europe/London')).utcoffset()
"""


def rows(table):
    return table.strip().split("\n")


def caught(row):
    lines = "".join(f"    {line}\n" for line in row.split(" ⏎ "))
    return f"{IMPORTS}send()\ntry:\n{lines}except Exception:\n    pass"


def test_mended():
    assert_as_in_cpython(rows(MENDED))


@pytest.mark.parametrize("row", rows(REFUSED_BY_THE_CHECK))
def test_refused_before_the_first_effect(row):
    with pytest.raises(PlanError, match=r"not available|can only|an error has no"):
        run_code(caught(row), [Spy("send").tool])


@pytest.mark.parametrize("row", rows(REFUSED_WHILE_RUNNING))
def test_refused_whatever_the_code_catches(row):
    assert "This is not available" in run_code(caught(row), [Spy("send").tool]).error
