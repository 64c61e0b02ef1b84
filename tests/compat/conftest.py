import pytest

from tests.compat.fakes import Shop, ToolChatModel
from tests.compat.subject import PE_MODULE, build


def pytest_collection_modifyitems(items):
    """Against the old package, a test of a fix has to fail: one that passes proves nothing."""
    if PE_MODULE.startswith("langchain_experimental"):
        for item in items:
            if item.path.name == "test_fixes.py":
                item.add_marker(pytest.mark.xfail(strict=True, reason="a bug of the old package"))


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def script(shop):
    return shop.script()


@pytest.fixture
def model(script):
    return ToolChatModel(script=script)


@pytest.fixture
def agent(model, shop):
    return build(model, shop.tools)
