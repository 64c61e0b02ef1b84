"""What code can use of Python. A test holds these lists against the evaluator."""

import builtins
import itertools
from collections import Counter, defaultdict, deque
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal, InvalidOperation
from inspect import getattr_static
from json import JSONDecodeError
from pathlib import PurePath
from string import Template
from types import ClassMethodDescriptorType
from urllib.parse import ParseResult, SplitResult
from uuid import UUID

from plan_and_execute._plan.python.syntax import OURS


def _split(table: dict[str, str]) -> dict[str, frozenset[str]]:
    return {name: frozenset(members.split()) for name, members in table.items()}


_SINCE_3_12 = "batched" if hasattr(itertools, "batched") else ""
_NATIVE = {
    "base64": "b16decode b16encode b32decode b32encode b64decode b64encode urlsafe_b64decode "
    "urlsafe_b64encode",
    "bisect": "bisect bisect_left bisect_right insort insort_left insort_right",
    "collections": "Counter defaultdict deque namedtuple",
    "csv": "DictReader DictWriter Error QUOTE_ALL QUOTE_MINIMAL QUOTE_NONE QUOTE_NONNUMERIC "
    "reader writer",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal DivisionByZero InvalidOperation ROUND_05UP ROUND_CEILING ROUND_DOWN "
    "ROUND_FLOOR ROUND_HALF_DOWN ROUND_HALF_EVEN ROUND_HALF_UP ROUND_UP getcontext",
    "fnmatch": "filter fnmatch fnmatchcase",
    "functools": "cache lru_cache partial",
    "hashlib": "blake2b blake2s md5 sha1 sha224 sha256 sha384 sha512",
    "itertools": "chain combinations combinations_with_replacement compress count cycle "
    f"pairwise permutations product repeat tee zip_longest {_SINCE_3_12}",
    "json": "JSONDecodeError loads",
    "math": "acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist "
    "e erf erfc exp exp2 expm1 fabs factorial floor fmod frexp fsum gamma gcd hypot inf isclose "
    "isfinite isinf isnan isqrt lcm ldexp lgamma log log10 log1p log2 modf nan nextafter perm pi "
    "pow prod radians remainder sin sinh sqrt tan tanh tau trunc ulp",
    "os.path": "basename dirname isabs join normpath split splitext",
    "random": "Random choice choices expovariate gauss getrandbits normalvariate randint random "
    "randrange sample seed shuffle triangular uniform",
    "re": "A ASCII DOTALL I IGNORECASE M MULTILINE S error escape",
    "statistics": "StatisticsError fmean mean median median_high median_low mode multimode pstdev "
    "pvariance quantiles stdev variance",
    "sys": "float_info maxsize",
    "time": "monotonic perf_counter sleep strftime time time_ns",
    "typing": "Any Callable Dict Iterable Iterator List Literal Mapping Optional Sequence Set "
    "Tuple Union cast",
    "unicodedata": "category combining is_normalized lookup name normalize",
}
_REAL = {
    "ast": "literal_eval",
    "calendar": "day_abbr day_name isleap leapdays month_abbr month_name monthcalendar monthrange "
    "weekday FRIDAY MONDAY SATURDAY SUNDAY THURSDAY TUESDAY WEDNESDAY",
    "cmath": "cos e exp isclose log phase pi polar rect sin sqrt tan",
    "datetime": "datetime time timedelta",
    "html": "escape unescape",
    "os.path": "basename commonpath commonprefix dirname isabs join normpath sep split splitext",
    "pathlib": "Path",
    "statistics": "correlation covariance fmean geometric_mean linear_regression mean median "
    "pstdev pvariance stdev variance",
    "string": "Template ascii_letters ascii_lowercase ascii_uppercase capwords digits hexdigits "
    "octdigits printable punctuation whitespace",
    "textwrap": "dedent fill indent shorten wrap",
    "urllib.parse": "parse_qs parse_qsl quote quote_plus unquote unquote_plus urldefrag urlencode "
    "urljoin urlparse urlsplit urlunparse urlunsplit",
    "uuid": "NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL UUID uuid3 uuid5",
    "zoneinfo": "ZoneInfo",
}
_OWN = {
    "collections": "OrderedDict",
    "copy": "copy deepcopy",
    "datetime": "UTC",
    "functools": "reduce",
    "heapq": "heapify heappop heappush heappushpop heapreplace merge nlargest nsmallest",
    "io": "StringIO",
    "itertools": "accumulate dropwhile filterfalse groupby islice starmap takewhile",
    "json": "dumps",
    "operator": "add and_ attrgetter contains eq floordiv ge getitem gt itemgetter le lt mod mul "
    "ne neg not_ or_ pow sub truediv xor",
    "pathlib": "PurePath PurePosixPath",
    "re": "Match Pattern U UNICODE VERBOSE X compile findall finditer fullmatch match search split "
    "sub subn",
    "uuid": "uuid4",
    "zoneinfo": "ZoneInfoNotFoundError",
}
NATIVE = _split(_NATIVE)
"""What the evaluator has."""
REAL = _split(_REAL)
"""What `_code/real.py` computes: always, or if it is native too, once the evaluator has failed."""
OWN = _split(_OWN)
"""What is written in `_code/modules.monty` and `_code/re.monty`."""
_PACKAGES = _split({"os": "path", "urllib": "parse"})
MODULES = {
    name: frozenset[str]().union(*(each.get(name, ()) for each in (NATIVE, REAL, OWN, _PACKAGES)))
    for name in sorted({*NATIVE, *REAL, *OWN, *_PACKAGES})
}
UNUSABLE = frozenset({"array", "dataclasses", "difflib", "enum", "fractions", "numbers", "pprint"})
"""Modules that are often imported and then not used. Only a use is refused."""
ORDERED = "collections.OrderedDict"
LACKING_KEYWORDS = _split(
    {
        "json.dumps": "check_circular cls",
        "json.loads": "cls object_hook object_pairs_hook parse_constant strict",
        "print": "file",
    }
)


def importable_modules() -> list[str]:
    """The modules that code can import, as a model is told of them."""
    return [name for name in MODULES if name not in _PACKAGES]


def home_of(module: str) -> str:
    """Paths are POSIX's on every machine, so that a replay gives the same."""
    return "posixpath" if module == "os.path" else module


_FUNCTIONS = """abs all any bin bool bytes chr complex dict divmod enumerate filter float format
    frozenset getattr hasattr hash hex id int isinstance issubclass iter len list map max min next
    oct ord pow print range repr reversed round set slice sorted str sum tuple type zip"""
_ERRORS = """ArithmeticError AssertionError AttributeError BaseException Exception FileExistsError
    FileNotFoundError ImportError IndexError IsADirectoryError KeyError LookupError NameError
    NotADirectoryError OSError OverflowError PermissionError RecursionError RuntimeError
    StopIteration TimeoutError TypeError UnboundLocalError UnicodeDecodeError UnicodeEncodeError
    ValueError ZeroDivisionError"""
ERRORS = frozenset(_ERRORS.split())
LIBRARY_ERRORS = (JSONDecodeError, InvalidOperation)
"""Those of its modules that code can catch from a tool."""
BUILTINS = ERRORS | frozenset(_FUNCTIONS.split())
CATCHABLE_ONLY = frozenset(
    name
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception) and name not in ERRORS
)
"""Errors that a tool may raise and `except` may name, though code cannot make one."""

ASK, ANSWER, REPLAN, INPUTS = "ask", "answer", "replan", "inputs"
OWN_NAMES = frozenset({ASK, ANSWER, REPLAN})

_MISSING_METHODS = """absolute as_uri cwd exists expanduser fromutc glob home is_dir is_file iterdir
    mkdir read_bytes read_text rglob scanner touch unlink utctimetuple write_bytes
    write_text"""
MISSING_METHODS = frozenset(_MISSING_METHODS.split())
_OUR_CLASSES = f"{OURS}(module_|Foreign|Path|Table|Template|UUID|ZoneInfo)"
LACKS = {
    "AttributeError": [
        _OUR_CLASSES,
        "^'([^']*(Error|Exception)|function|Random|_?(csv|functools|hashlib)[^']*)' object has no",
        "has no attribute '(_asdict|_make|_replace|geturl)'|^cannot set .* on a function",
        f"{OURS}Lazy' object has no attribute '(close|send|throw)'",
    ],
    "JSONDecodeError": ["^recursion limit|hex escape|surrogate"],
    "LookupError": ["^unknown (encoding|error handler)"],
    "OverflowError": ["to convert to C ssize_t"],
    "PatternError": ["^Error (executing|compiling) regex|too deeply nested"],
    "RuntimeError": ["^Internal error in monty"],
    "TypeError": [
        _OUR_CLASSES,
        "^Monty does not|^JSON..coder.__init__|^a number is required|^cannot pickle",
        "^isinstance.. arg 2|unhashable type: 'itertools|^cannot unpack non-iterable str",
        "^unsupported operand.*('float' and '.*timedelta'|timedelta' and 'float')",
    ],
    "ValueError": [
        "^pow.. 2nd|^chr.. arg|whole number of seconds|for a Decimal coefficient",
        r"(with base 10|to float): '[\s+-]*[\d_.]*[^\D0-9][\d_.]*\s*'$",  # digits of other scripts
    ],
}
"""How the evaluator words what it lacks, when it raises an error that code could catch."""

_PANDAS_METHODS = """agg aggregate apply assign astype describe drop drop_duplicates dropna fillna
    group_by groupby head idxmax idxmin isin isna iter_rows iterrows itertuples mean median merge
    nlargest notna nsmallest nunique pivot pivot_table query rename resample reset_index set_index
    sort_index sort_values std sum tail to_csv to_dict to_dicts to_list tolist unique
    value_counts"""
PANDAS_METHODS = frozenset(_PANDAS_METHODS.split())
NO_PANDAS = (
    "pandas' methods are not available: a table is a list of records, and table.name is a column. "
    "Use loops and builtins, or pass the table to a tool."
)

_BUILT_IN = (
    *(str, bytes, bool, int, float, complex, list, tuple, range, dict, set, frozenset, Decimal),
    *(Counter, defaultdict, deque, date, datetime, time, timedelta, timezone),
    *(ParseResult, SplitResult),
)
STAND_INS = {"Path": PurePath, "Template": Template, "UUID": UUID, "ZoneInfo": tzinfo}
"""The objects that stay with us, while code has something that acts for them."""
KINDS: dict[str, type] = {kind.__name__: kind for kind in _BUILT_IN} | STAND_INS
_OF_DATES = "ctime fromisocalendar fromisoformat fromtimestamp replace strftime timetuple"
REAL_METHODS = _split(
    {
        "str": "encode maketrans translate",
        "bytes": "decode",
        "int": "conjugate from_bytes to_bytes",
        "float": "conjugate",
        "Decimal": "from_float",
        "date": _OF_DATES,
        "datetime": f"{_OF_DATES} astimezone combine dst strptime timestamp timetz tzname",
        "time": "fromisoformat replace",
        "timedelta": "__mul__ __truediv__",
        "ParseResult": "geturl",
        "SplitResult": "geturl",
        "Path": "as_posix is_absolute is_relative_to joinpath match relative_to with_name "
        "with_stem with_suffix",
        "Template": "safe_substitute substitute",
        "ZoneInfo": "dst tzname utcoffset",
    }
)
"""As `REAL`, by the name of the kind."""
ATTRIBUTES = {name: frozenset(dir(kind)) for name, kind in KINDS.items()}
"""This and the other tables by kind are copied into the prelude, by `_code/support.py`."""
SPECIAL_NAMES = frozenset({"__add__", "__contains__", "__getitem__", "__len__", "__name__"})
"""The only names with two leading underscores that code may use."""
METHODS = {
    name: frozenset(
        each
        for each in dir(kind)
        if (each[0] != "_" or each in SPECIAL_NAMES) and callable(getattr(kind, each))
    )
    for name, kind in KINDS.items()
}
_OF_CLASSES = (classmethod, staticmethod, ClassMethodDescriptorType)
CLASS_METHODS = {
    name: {each for each in METHODS[name] if isinstance(getattr_static(kind, each), _OF_CLASSES)}
    for name, kind in KINDS.items()
}


def kind_of(value: object) -> str | None:
    """Its name in `KINDS`. A class is of its own kind."""
    kind = value if isinstance(value, type) else type(value)
    if KINDS.get(kind.__name__) is kind:
        return kind.__name__
    return next((name for name, base in STAND_INS.items() if issubclass(kind, base)), None)


def types_with_method(name: str) -> list[str]:
    """The names of the built-in types that have a method of this name."""
    return [kind for kind in METHODS if name in METHODS[kind] and kind not in STAND_INS]


CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert", "pop"}
    | {"popitem", "popleft", "remove", "reverse", "rotate", "setdefault", "sort", "subtract"}
    | {"update", "difference_update", "intersection_update", "symmetric_difference_update"}
    | {"move_to_end"}
)
