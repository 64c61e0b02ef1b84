"""Functions of unusual shapes, used as tools."""

import functools

import pytest
from langchain_core.tools import Tool, tool

from plan_and_execute import ConfigurationError, Executor
from tests.support.builders import Spy, agent_with, call, plan


def deploy(config: str = "staging") -> str:
    """Deploys."""
    return config


async def adeploy(config: str = "staging") -> str:
    return config


def with_options(config: str, /, **options) -> str:
    return config + "".join(options)


def generating(config: str):
    yield from config


@functools.wraps(adeploy)
def decorated(**kwargs):
    return adeploy(**kwargs)


@pytest.mark.parametrize(
    "odd",
    [
        deploy,
        tool(deploy),
        adeploy,
        with_options,
        decorated,
        Tool("t", lambda q: adeploy(q), ""),
    ],
    ids=["config", "tool", "async", "signature", "decorated", "lambda"],
)
def test_it_is_really_called_with_its_arguments(local, odd):
    agent = agent_with([odd])
    steps = plan(call(agent.executor.tools[0].name, config="prod"))
    assert local.run(agent, plan=steps).outputs == {1: "prod"}


def test_a_generator_is_run_to_its_end(local):
    steps = plan(call("generating", config="ab"))
    assert local.run(agent_with([generating]), plan=steps).outputs == {1: ["a", "b"]}


@pytest.mark.parametrize("odd", [lambda *numbers: 0, lambda args: 0, lambda callbacks: 0])
def test_what_langchain_would_mangle_is_refused(odd):
    with pytest.raises(ConfigurationError, match="cannot be a tool"):
        Executor(None, [odd])


def test_a_result_that_holds_itself_can_be_shown():
    loop = []
    loop.append(loop)
    result = agent_with([Spy("loop", loop).tool]).run("t", plan=plan(call("loop")))
    assert result.to_dict()["outputs"] == {"1": ["..."]}
