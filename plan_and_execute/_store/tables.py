"""The stored form of tables, their scalars, and figures. The names here are part of the format.

Each is taken apart into simpler values, which the codec stores in turn. Nothing is pickled.
"""

import io
from collections.abc import Callable
from datetime import timezone
from importlib import import_module
from typing import Any

from plan_and_execute._plan.values.figures import (
    Picture,
    as_matplotlib,
    is_figure,
    matplotlib_figure,
    picture_of,
)
from plan_and_execute._plan.values.tables import data_class


def take_apart(value: Any) -> tuple[str, Any] | None:
    """The name of the value's form, and its parts. `None` if it has none that reads back equal."""
    library, name = data_class(value)
    if is_figure(value):
        form = "matplotlib.Figure" if matplotlib_figure(value) else "picture"
        return (form, [drawn.png, drawn.title]) if (drawn := picture_of(value)) else None
    if library == "numpy":
        return _of_numpy(value)
    if library == "polars" and name:
        frame = value if name == "DataFrame" else value.to_frame()
        is_opaque = any(str(kind) == "Object" for kind in frame.dtypes)
        return None if is_opaque else (f"polars.{name}", frame.write_ipc(None).getvalue())
    return _of_pandas(value, name) if library == "pandas" else None


def _of_numpy(value: Any) -> tuple[str, Any] | None:
    if not hasattr(value, "shape") or isinstance(value, type):
        return None
    if type(value).__name__ == "MaskedArray":
        return "numpy.masked", [value.data, value.mask]
    kind, shape = value.dtype, list(value.shape)
    if kind.kind == "O":
        return "numpy.objects", [shape, value.ravel().tolist()]
    if kind.hasobject or kind.kind == "T":
        return None
    layout = kind.descr if kind.names else kind.str
    form = "numpy.ndarray" if data_class(value)[1] else "numpy.scalar"
    return form, [layout, shape, value.tobytes() if kind.itemsize else b""]


def _array(np: Any, parts: Any) -> Any:
    layout, shape, data = parts
    if not data:
        return np.zeros(shape, layout)
    return np.frombuffer(bytearray(data), layout).reshape(shape)


def _objects(np: Any, parts: Any) -> Any:
    shape, cells = parts
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _of_pandas(value: Any, name: str) -> tuple[str, Any] | None:
    kind = type(value).__name__
    if name == "DataFrame":
        columns = [_values(column) for _, column in value.items()]
        return "pandas.DataFrame", [columns, value.index, value.columns, value.attrs]
    if name == "Series":
        return "pandas.Series", [_values(value), value.index, value.name, value.attrs]
    if kind == "RangeIndex":
        return "pandas.RangeIndex", [range(value.start, value.stop, value.step), value.name]
    if kind == "MultiIndex":
        return "pandas.MultiIndex", [list(value.levels), list(value.codes), list(value.names)]
    if name == "Index":
        steps = value.freqstr if kind in ("DatetimeIndex", "TimedeltaIndex") else None
        return "pandas.Index", [_values(value), value.name, steps]
    return _of_pandas_array(value, kind) if name else _of_pandas_scalar(value, kind)


def _values(column: Any) -> Any:
    return column.to_numpy() if data_class(column.dtype)[0] == "numpy" else column.array


def _of_pandas_array(array: Any, kind: str) -> tuple[str, Any] | None:
    if kind == "Categorical":
        return "pandas.Categorical", [array.codes, array.categories, array.ordered]
    if kind == "DatetimeArray" and array.tz is not None:
        return "pandas.zoned", [array.tz_convert(None).to_numpy(), _zone(array.tz)]
    dtype = array.dtype
    if type(dtype).__name__ == "ArrowDtype":
        return "pandas.arrow", _arrow_bytes(array)
    if type(dtype).__name__ == "StringDtype":
        cells = array.to_numpy(object, na_value=None).tolist()
        return "pandas.strings", [cells, dtype.storage, dtype.na_value]
    try:
        has_name = import_module("pandas").api.types.pandas_dtype(str(dtype)) == dtype
    except (TypeError, NotImplementedError):
        has_name = False
    return ("pandas.array", [list(array.tolist()), str(dtype)]) if has_name else None


def _arrow_bytes(array: Any) -> bytes:
    pa = import_module("pyarrow")
    table = pa.table({"cells": array})
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as stream:
        stream.write_table(table)
    return file.getvalue()


def _arrow_array(pd: Any, data: bytes) -> Any:
    table = import_module("pyarrow").ipc.open_stream(data).read_all()
    return pd.arrays.ArrowExtensionArray(table.column(0))


def _of_pandas_scalar(value: Any, kind: str) -> tuple[str, Any] | None:
    if kind in ("NAType", "NaTType"):
        return "pandas.missing", kind.removesuffix("Type")
    if kind == "Timestamp":
        return "pandas.Timestamp", [value.asm8, value.tz and _zone(value.tz)]
    if kind == "Timedelta":
        return "pandas.Timedelta", value.asm8
    if kind == "Period":
        return "pandas.Period", [int(value.ordinal), value.freqstr]
    if kind == "Interval":
        return "pandas.Interval", [value.left, value.right, value.closed]
    return None


def _zone(zone: Any) -> str:
    """A name that pandas reads: that of a place, or an offset from UTC."""
    name: str = import_module("pandas").DatetimeTZDtype(tz=zone).name.partition(", ")[2][:-1]
    if name.startswith("tzfile("):
        return "dateutil/" + name.split("'")[1]
    offset = zone.utcoffset(None)
    is_fixed = offset is not None and not getattr(zone, "key", None)
    return str(timezone(offset)) if is_fixed else name


def _series(pd: Any, values: Any) -> Any:
    return pd.Series(values, dtype=values.dtype, copy=False)  # or objects would be taken for text


def _frame(pd: Any, parts: Any) -> Any:
    values, index, columns, attrs = parts
    data = {position: _series(pd, each) for position, each in enumerate(values)}
    frame = pd.DataFrame(data, index=pd.RangeIndex(len(index)), copy=False)
    frame.index, frame.columns, frame.attrs = index, columns, attrs
    return frame


def _named_series(pd: Any, parts: Any) -> Any:
    series = _series(pd, parts[0])
    series.index, series.name, series.attrs = parts[1:]
    return series


def _index(pd: Any, parts: Any) -> Any:
    values, name, steps = parts
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    try:
        return type(index)(index, freq=steps) if steps else index
    except ValueError:  # a custom calendar has no name
        return index


def _strings(pd: Any, parts: Any) -> Any:
    cells, storage, missing = parts
    options = {} if missing is pd.NA else {"na_value": missing}
    try:
        return pd.array(cells, pd.StringDtype(storage, **options))
    except ImportError:  # it was saved where PyArrow was installed
        return pd.array(cells, pd.StringDtype("python", **options))


def _in_zone(moments: Any, zone: str | None) -> Any:
    return moments if zone is None else moments.tz_localize("UTC").tz_convert(zone)


FORMS: dict[str, Callable[[Any, Any], Any]] = {
    "picture": lambda _, parts: Picture(*parts),
    "matplotlib.Figure": lambda _, parts: as_matplotlib(Picture(*parts)),
    "numpy.ndarray": _array,
    "numpy.scalar": lambda np, parts: _array(np, parts)[()],
    "numpy.objects": _objects,
    "numpy.masked": lambda np, parts: np.ma.array(parts[0], mask=parts[1]),
    "polars.DataFrame": lambda pl, data: pl.read_ipc(io.BytesIO(data)),
    "polars.Series": lambda pl, data: pl.read_ipc(io.BytesIO(data)).to_series(),
    "pandas.DataFrame": _frame,
    "pandas.Series": _named_series,
    "pandas.Index": _index,
    "pandas.RangeIndex": lambda pd, parts: pd.RangeIndex.from_range(*parts),
    "pandas.MultiIndex": lambda pd, parts: pd.MultiIndex(parts[0], parts[1], names=parts[2]),
    "pandas.Categorical": lambda pd, parts: pd.Categorical.from_codes(*parts),
    "pandas.zoned": lambda pd, parts: _in_zone(pd.DatetimeIndex(parts[0]), parts[1]).array,
    "pandas.strings": _strings,
    "pandas.arrow": _arrow_array,
    "pandas.array": lambda pd, parts: pd.array(parts[0], dtype=parts[1]),
    "pandas.missing": lambda pd, name: {"NA": pd.NA, "NaT": pd.NaT}[name],
    "pandas.Timestamp": lambda pd, parts: _in_zone(pd.Timestamp(parts[0]), parts[1]),
    "pandas.Timedelta": lambda pd, span: pd.Timedelta(span),
    "pandas.Period": lambda pd, parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    "pandas.Interval": lambda pd, parts: pd.Interval(*parts),
}
"""What makes each form's value again, from the library that it is named after and its parts."""
