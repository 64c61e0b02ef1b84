"""Rewriting the imports of Python source."""

import pytest

from plan_and_execute._cli.migrate import targets
from plan_and_execute._cli.migrate.source import rewrite_script

pytest.importorskip("langchain_community")

MOVES = {
    "from langchain_experimental.plan_and_execute import PlanAndExecute": "plan_and_execute.compat",
    "from langchain.experimental import PlanAndExecute": "plan_and_execute.compat",
    "from langchain.experimental.plan_and_execute.schema import *": (
        "plan_and_execute.compat.schema"
    ),
    "from langchain.chains import LLMChain, LLMMathChain as Math": "langchain_classic.chains",
    "from langchain.chains.base import Chain": "langchain_classic.chains.base",
    "from langchain.memory import ConversationBufferMemory": "langchain_classic.memory",
    "from langchain.llms import OpenAI": "langchain_openai",
    "from langchain.llms import LlamaCpp": "langchain_community.llms",
    "from langchain.llms.base import LLM": "langchain_core.language_models",
    "from langchain.chat_models import ChatOpenAI": "langchain_openai",
    "from langchain_community.chat_models import ChatOpenAI": "langchain_openai",
    "from langchain.embeddings.openai import OpenAIEmbeddings": "langchain_openai",
    "from langchain.prompts import PromptTemplate": "langchain_core.prompts",
    "from langchain.prompts.chat import SystemMessage": "langchain_core.messages",
    "from langchain.schema import HumanMessage": "langchain_core.messages",
    "from langchain.callbacks.base import BaseCallbackHandler": "langchain_core.callbacks",
    "from langchain.callbacks import get_openai_callback": "langchain_community.callbacks.manager",
    "from langchain.utilities import SerpAPIWrapper": "langchain_community.utilities",
    "from langchain.agents import Tool": "langchain_core.tools",
    "from langchain.agents.tools import Tool": "langchain_core.tools",
    "from langchain.tools import Tool": "langchain_core.tools",
    "from langchain.tools import DuckDuckGoSearchRun": "langchain_community.tools",
    "from langchain.agents import load_tools": "langchain_community.agent_toolkits.load_tools",
    "from langchain.agents import AgentType, initialize_agent": "langchain_classic.agents",
    "from langchain import SerpAPIWrapper": "langchain_community.utilities",
    "from langchain import hub": "langchain_classic",
    "from langchain.pydantic_v1 import BaseModel, Field": "pydantic",
}

LAYOUTS = [
    (
        "from langchain import OpenAI, SerpAPIWrapper as Serp, LLMMathChain  # 旧\n",
        "from langchain_openai import OpenAI\n"
        "from langchain_community.utilities import SerpAPIWrapper as Serp\n"
        "from langchain_classic.chains import LLMMathChain  # 旧\n",
    ),
    (
        "from langchain.agents import (  # all\n"
        "    create_agent,  # new\n"
        "    # old ones\n"
        "    Tool as T,  # wraps\n"
        "    # end\n"
        ")  # noqa\n",
        "from langchain.agents import (  # all\n"
        "    create_agent,  # new\n"
        ")\n"
        "from langchain_core.tools import (\n"
        "    # old ones\n"
        "    Tool as T,  # wraps\n"
        "    # end\n"
        ")  # noqa\n",
    ),
    (
        "from langchain.chains  import (LLMChain,\n   LLMMathChain)",
        "from langchain_classic.chains  import (LLMChain,\n   LLMMathChain)",
    ),
    (
        "try:\r\n\tfrom langchain import OpenAI, \\\r\n LLMChain\r\nexcept ImportError: pass",
        "try:\r\n\tfrom langchain_openai import OpenAI\r\n"
        "\tfrom langchain_classic.chains import LLMChain\r\nexcept ImportError: pass",
    ),
    (
        "é = '玫'; from langchain import OpenAI, LLMChain; from langchain import hub\n",
        "é = '玫'; from langchain_openai import OpenAI; "
        "from langchain_classic.chains import LLMChain; from langchain_classic import hub\n",
    ),
    (
        "# \f\u2028\nif True: from langchain import OpenAI, LLMChain\n",
        "# \f\u2028\nif True: from langchain_openai import OpenAI; "
        "from langchain_classic.chains import LLMChain\n",
    ),
    (
        "import os, langchain.agents as a, langchain.llms as l\na.Tool, a.AgentType, l.OpenAI\n",
        "import os, langchain_classic.agents as a, langchain_openai as l\n"
        "a.Tool, a.AgentType, l.OpenAI\n",
    ),
    (
        "from langchain_experimental import plan_and_execute\nplan_and_execute.PlanAndExecute\n",
        "from plan_and_execute import compat as plan_and_execute\n"
        "plan_and_execute.PlanAndExecute\n",
    ),
    (
        "from langchain_experimental.plan_and_execute.executors import agent_executor\n",
        "from plan_and_execute.compat.executors import agent_executor\n",
    ),
]


def check(before, after):
    result = rewrite_script(before)
    assert (result.after, result.leftovers) == (after, [])
    assert rewrite_script(after).after == after
    exec(after, {})


@pytest.mark.parametrize(("line", "home"), MOVES.items())
def test_each_name_goes_to_a_home_that_imports(line, home):
    check(line, line.replace(line.split()[1], home, 1))


@pytest.mark.parametrize(("before", "after"), LAYOUTS)
def test_layout_comments_and_aliases_are_kept(before, after):
    check(before, after)


@pytest.mark.parametrize(("name", "home"), targets.RELOCATED.items())
def test_the_table_of_relocated_names_is_right(name, home):
    assert hasattr(pytest.importorskip(home), name)


@pytest.mark.parametrize(
    "code",
    [
        "from langchain.agents import create_agent",
        "from langchain.tools import tool, BaseTool",
        "from langchain import agents\nagents.create_agent",
        "import langchain\nlangchain.__version__",
        "from langchain_community.llms import OpenAI",
        '"""\nfrom langchain.chains import LLMChain\n"""\n# from langchain import OpenAI',
        "def local():\n    from .langchain import chains\n    import langchainhub",
    ],
)
def test_what_works_today_is_left_alone(code):
    check(code, code)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("from langchain.chains import NoSuchChain", "NoSuchChain has no new home"),
        ("from langchain.vectorstores import Pinecone", "provider's own package"),
        ("from langchain_experimental.plan_and_execute import Nothing", "no new home"),
        ("from langchain.chat_models import *", "Replace the *"),
        ("import langchain.chains", "is now langchain_classic.chains"),
        ("import langchain\nlangchain.LLMChain", "no longer has LLMChain"),
        ("import langchain\nlangchain.agents.Tool", "no longer has agents"),
        ("import langchain\nlangchain.debug = True", "set_debug()"),
        ("patch('langchain.chains.LLMChain')", "names something that moved"),
    ],
)
def test_what_cannot_be_rewritten_is_reported(code, advice):
    result = rewrite_script(code)
    [leftover] = result.leftovers
    assert result.after == code and advice in leftover.message


def test_a_dead_name_does_not_hold_back_its_neighbours():
    result = rewrite_script("from langchain.chains import Gone, LLMChain\n")
    assert result.after == (
        "from langchain.chains import Gone\nfrom langchain_classic.chains import LLMChain\n"
    )


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [("", [3]), ("(pre=False)", [3]), ("(pre=True)", []), ("(skip_on_failure=True)", [])],
)
def test_a_root_validator_is_listed_if_pydantic_would_refuse_it(arguments, lines):
    result = rewrite_script(
        "from langchain.pydantic_v1 import BaseModel, root_validator\n"
        f"class A(BaseModel):\n    @root_validator{arguments}\n    def check(cls, v): return v\n"
    )
    assert result.after.startswith("from pydantic import BaseModel, root_validator\n")
    assert [left.line for left in result.leftovers if "skip_on_failure" in left.message] == lines


def test_the_old_pydantic_module_becomes_an_alias():
    check(
        "from langchain import pydantic_v1\npydantic_v1.root_validator\n",
        "import pydantic as pydantic_v1\npydantic_v1.root_validator\n",
    )


def test_experimental_agents_are_found():
    result = rewrite_script("from langchain.experimental import AutoGPT, BabyAGI")
    assert result.after == "from langchain_experimental.autonomous_agents import AutoGPT, BabyAGI"


@pytest.mark.parametrize(("module", "lines"), [("langchain.tools", [3, 7]), ("mine", [])])
def test_a_tools_fields_with_no_annotation_are_listed(module, lines):
    result = rewrite_script(
        f"from {module} import BaseTool as Base\n"
        "class A(Base):\n    name = 'a'\n    description: str = 'd'\n    _calls = 0\n"
        "class B(A):\n    description = 'e'\n"
        "class Other:\n    name = 'o'\n"
    )
    assert [left.line for left in result.leftovers] == lines
    assert all(": str = ..." in left.message for left in result.leftovers)


MODELS = """\
from langchain.chat_models import ChatOpenAI as Chat
from langchain.llms import LlamaCpp
chat = Chat()
self.llm = LlamaCpp()
def ask(model: Chat): ...
"""


@pytest.mark.parametrize(
    ("line", "is_gone"),
    [
        ("chat.predict('Hi')", True),
        ("self.llm('Hi')", True),
        ("Chat().apredict('Hi')", True),
        ("model([message])", True),
        ("anything.predict_messages([])", True),
        ("chat.bind_functions([])", True),
        ("store.as_retriever().get_relevant_documents('roses')", True),
        ("chat.invoke('Hi')", False),
        ("chain.predict(input='Hi')", False),
        ("forest.predict(rows)", False),
    ],
)
def test_methods_that_are_gone_are_listed(line, is_gone):
    assert [each.line for each in rewrite_script(MODELS + line).leftovers] == [6] * is_gone


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("from langchain.utilities import GoogleSearchAPIWrapper", "langchain-google-community"),
        ("from langchain.chat_models import ChatVertexAI", "langchain-google-vertexai"),
        ("from langchain.vectorstores import Pinecone", "import PineconeVectorStore"),
    ],
)
def test_a_class_that_its_provider_took_over_is_named_with_its_package(line, advice):
    [leftover] = rewrite_script(line).leftovers
    assert advice in leftover.message
