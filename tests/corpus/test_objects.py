"""The library's own objects, stored by release 0.1.0 as a user's data, come back as they were."""

import pytest

from tests.corpus.cases import as_recorded, describe, finish, load, name_of, reader, restore
from tests.corpus.scenarios import specimens

each_case = pytest.mark.parametrize("case", load("objects"), ids=name_of)


@pytest.fixture(scope="module")
def current_classes():
    describe(specimens(), classes := set())
    return classes


def check(outputs, recorded, current_classes):
    described = describe(outputs, classes := set())
    assert as_recorded(described, recorded) == recorded
    assert classes <= current_classes


@each_case
def test_get_run_gives_them_back(case, current_classes):
    result = reader(restore("runs.db", case)).get_run(case["name"])
    check(result.outputs, case["outputs"], current_classes)


@each_case
@pytest.mark.parametrize("is_async", [False, True], ids=["resume", "aresume"])
def test_a_resumed_run_and_its_tools_get_them_back(case, is_async, current_classes):
    store = restore("runs.db", case)
    result = finish(case, store, list(case["calls"]), is_async=is_async)
    assert result.status == "completed"
    check(result.outputs, case["final_outputs"], current_classes)
    check(reader(store).get_run(case["name"]).outputs, case["final_outputs"], current_classes)
