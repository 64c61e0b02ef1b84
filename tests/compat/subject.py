"""The package under test: ours, or the one that `PE_MODULE` names."""

import importlib
import os

import pytest

from tests.compat.fakes import TextChatModel, ToolChatModel

PE_MODULE = os.environ.get("PE_MODULE", "plan_and_execute.compat")
pe = importlib.import_module(PE_MODULE)

both_protocols = pytest.mark.parametrize(
    "model_class", [ToolChatModel, TextChatModel], ids=["tool-calling", "text-only"]
)


def deep(path):
    return importlib.import_module(f"{PE_MODULE}.{path}")


def build(model, tools, **kwargs):
    planner = pe.load_chat_planner(model)
    executor = pe.load_agent_executor(model, tools)
    return pe.PlanAndExecute(planner=planner, executor=executor, **kwargs)
