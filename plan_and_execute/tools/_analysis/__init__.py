"""`query` and `chart`. The libraries behind them are imported at the first call."""

from typing import Literal

from langchain_core.tools import tool
from pydantic import SkipValidation

from plan_and_execute._plan.errors import import_extra


class DataFrame:
    """Stands in a signature for any table, so that pandas need not be imported."""


class Figure:
    """Likewise for Matplotlib's."""


# Validating a list of rows would copy it, and the copy would forget its table's types.
_Table = SkipValidation[DataFrame]


@tool
def query(sql: str, tables: dict[str, _Table]) -> DataFrame:
    """Run one DuckDB SELECT or PIVOT. tables maps each name in the SQL to a table or a list of
    records. Use it, not a loop, to filter, group or join. A column x of mixed types is x_as_text.
    PIVOT refuses a NULL in ON, so coalesce it.
    """
    result: DataFrame = import_extra(f"{__name__}.querying", "analysis").run_query(sql, tables)
    return result


@tool
def chart(
    table: _Table,
    kind: Literal["line", "bar", "scatter", "histogram"],
    x: str,
    y: str | list[str] | None = None,
    series: str | None = None,
    title: str = "",
    x_label: str = "",
    y_label: str = "",
) -> Figure:
    """Draw a table for the user. x, y and series name columns; series splits the rows by colour.
    A line or bar needs one row for each x and series. A histogram has no y.
    """
    drawing = import_extra(f"{__name__}.charts", "analysis")
    columns = [y] if isinstance(y, str) else y or []
    figure: Figure = drawing.draw(table, kind, x, columns, series, title, x_label, y_label)
    return figure


query.metadata = {"read_only": True}
chart.metadata = {"read_only": True}
