"""What code can use of Python. A test holds these lists against the evaluator."""

import builtins
import re
from collections import Counter, deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal

_MODULES = {
    "base64": "b16decode b16encode b32decode b32encode b64decode b64encode urlsafe_b64decode "
    "urlsafe_b64encode",
    "bisect": "bisect bisect_left bisect_right insort insort_left insort_right",
    "collections": "Counter defaultdict deque namedtuple",
    "copy": "copy deepcopy",
    "csv": "DictReader Error reader",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal DivisionByZero InvalidOperation ROUND_05UP ROUND_CEILING ROUND_DOWN "
    "ROUND_FLOOR ROUND_HALF_DOWN ROUND_HALF_EVEN ROUND_HALF_UP ROUND_UP getcontext",
    "fnmatch": "filter fnmatch fnmatchcase",
    "functools": "cache lru_cache partial reduce",
    "hashlib": "blake2b blake2s md5 sha1 sha224 sha256 sha384 sha512",
    "itertools": "accumulate chain combinations combinations_with_replacement compress count cycle "
    "dropwhile filterfalse groupby islice pairwise permutations product repeat starmap takewhile "
    "tee zip_longest",
    "json": "JSONDecodeError dumps loads",
    "math": "acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist "
    "e erf erfc exp exp2 expm1 fabs factorial floor fmod frexp fsum gamma gcd hypot inf isclose "
    "isfinite isinf isnan isqrt lcm ldexp lgamma log log10 log1p log2 modf nan nextafter perm pi "
    "pow prod radians remainder sin sinh sqrt tan tanh tau trunc ulp",
    "random": "Random choice choices expovariate gauss getrandbits normalvariate randint random "
    "randrange sample seed shuffle triangular uniform",
    "re": "A ASCII DOTALL I IGNORECASE M MULTILINE Match Pattern S compile error escape findall "
    "finditer fullmatch match search split sub",
    "statistics": "StatisticsError fmean mean median median_high median_low mode multimode pstdev "
    "pvariance quantiles stdev variance",
    "time": "monotonic perf_counter sleep strftime time time_ns",
    "typing": "Any Callable Dict Iterable Iterator List Literal Mapping Optional Sequence Set "
    "Tuple Union cast",
    "unicodedata": "category combining is_normalized lookup name normalize",
}
MODULES = {name: frozenset(members.split()) for name, members in _MODULES.items()}

_FUNCTIONS = """abs all any bin bool bytes chr complex dict divmod enumerate filter float format
    frozenset getattr hasattr hash hex id int isinstance issubclass iter len list map max min next
    oct ord pow print range repr reversed round set slice sorted str sum tuple type zip"""
_ERRORS = """ArithmeticError AssertionError AttributeError BaseException Exception FileExistsError
    FileNotFoundError ImportError IndexError IsADirectoryError KeyError LookupError NameError
    NotADirectoryError OSError OverflowError PermissionError RecursionError RuntimeError
    StopIteration TimeoutError TypeError UnboundLocalError UnicodeDecodeError UnicodeEncodeError
    ValueError ZeroDivisionError"""
ERRORS = frozenset(_ERRORS.split())
BUILTINS = ERRORS | frozenset(_FUNCTIONS.split())
CATCHABLE_ONLY = frozenset(
    name
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception) and name not in ERRORS
)
"""Errors that a tool may raise and `except` may name, though code cannot make one."""

ASK, ANSWER, REPLAN, INPUTS = "ask", "answer", "replan", "inputs"
OWN_NAMES = frozenset({ASK, ANSWER, REPLAN})

_MISSING_METHODS = """conjugate ctime difference_update expand format_map from_bytes from_float
    fromisocalendar intersection_update maketrans scanner subn symmetric_difference_update
    timetuple to_bytes translate utcfromtimestamp utctimetuple"""
MISSING_METHODS = frozenset(_MISSING_METHODS.split())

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

_WITH_METHODS = (
    *(str, bytes, int, float, list, tuple, dict, set, frozenset, Counter, deque, Decimal),
    *(date, datetime, time, timedelta, re.Pattern, re.Match),
)


def types_with_method(name: str) -> list[str]:
    """The names of the built-in types that have a method of this name."""
    kinds = [kind.__name__ for kind in _WITH_METHODS if callable(getattr(kind, name, None))]
    return [*kinds, "defaultdict"] if "dict" in kinds else kinds


CHANGING_METHODS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert", "pop"}
    | {"popitem", "popleft", "remove", "reverse", "rotate", "setdefault", "sort", "subtract"}
    | {"update"}
)
