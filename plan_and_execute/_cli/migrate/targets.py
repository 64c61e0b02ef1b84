"""Where a name that LangChain 0.x had can be imported from today.

The installed packages are asked, so the answers cannot go stale. Only LangChain's packages and
ours are imported, never the code that is being migrated.
"""

import contextlib
import functools
import importlib
import importlib.util
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

_COMPAT = "plan_and_execute.compat"
_OLD_PLAN_AND_EXECUTE = re.compile(r"langchain[._]experimental\.plan_and_execute(?=\.|$)")
_OLD_EXPERIMENTAL = re.compile(r"langchain\.experimental(?=\.|$)")
_OLD_PYDANTIC = ("langchain.pydantic_v1", "langchain_core.pydantic_v1")
_OLD_PACKAGES = ("langchain", "langchain_community", "langchain_experimental")

# Names for which langchain-classic keeps no forwarding address, or keeps a dead one.
_NAMES_BY_NEW_HOME = {
    _COMPAT: "PlanAndExecute load_agent_executor load_chat_planner",
    "langchain_openai": (
        "AzureChatOpenAI AzureOpenAI AzureOpenAIEmbeddings ChatOpenAI OpenAI OpenAIEmbeddings"
    ),
    "langchain_anthropic": "ChatAnthropic",
    "langchain_ollama": "ChatOllama",
    "langchain_core.tools": "BaseTool StructuredTool Tool tool",
    "langchain_experimental.agents.agent_toolkits": (
        "create_csv_agent create_pandas_dataframe_agent create_python_agent"
    ),
    "langchain_experimental.autonomous_agents": "AutoGPT BabyAGI",
    "langchain_experimental.generative_agents": "GenerativeAgent GenerativeAgentMemory",
    "langchain_experimental.sql": "SQLDatabaseChain SQLDatabaseSequentialChain",
    "langchain_experimental.tools": "PythonAstREPLTool PythonREPLTool",
    "langchain_experimental.utilities": "PythonREPL",
}
RELOCATED = {name: home for home, names in _NAMES_BY_NEW_HOME.items() for name in names.split()}

# Classes that their providers have written anew, as "name" or "old name:new name".
_SUCCESSORS_BY_PACKAGE = {
    "databricks_langchain": "ChatDatabricks DatabricksVectorSearch",
    "langchain_astradb": "AstraDBChatMessageHistory",
    "langchain_aws": "BedrockChat:ChatBedrockConverse",
    "langchain_cohere": "ChatCohere",
    "langchain_deeplake": "DeepLake:DeeplakeVectorStore",
    "langchain_fireworks": "ChatFireworks",
    "langchain_gigachat": "GigaChat",
    "langchain_google_community": (
        "GooglePlacesAPIWrapper GooglePlacesTool GoogleSearchAPIWrapper GoogleSearchResults "
        "GoogleSearchRun"
    ),
    "langchain_google_vertexai": "ChatVertexAI MatchingEngine:VectorSearchVectorStore",
    "langchain_litellm": "ChatLiteLLM",
    "langchain_milvus": "Milvus",
    "langchain_mongodb": "MongoDBAtlasVectorSearch MongoDBChatMessageHistory",
    "langchain_neo4j": "Neo4jVector",
    "langchain_pinecone": "Pinecone:PineconeVectorStore",
    "langchain_qdrant": "Qdrant:QdrantVectorStore",
    "langchain_weaviate": "Weaviate:WeaviateVectorStore",
}
SUCCESSORS = {
    name.partition(":")[0]: (package, name.rpartition(":")[2])
    for package, names in _SUCCESSORS_BY_PACKAGE.items()
    for name in names.split()
}

_ROOT_SECTIONS = ("chains", "agents", "prompts", "utilities", "llms", "vectorstores", "docstore")
"""Where the names in `from langchain import ...` came from."""

_ALSO_NEEDS = {
    "ArxivAPIWrapper": "arxiv",
    "DuckDuckGoSearchAPIWrapper": "ddgs",
    "DuckDuckGoSearchResults": "ddgs",
    "DuckDuckGoSearchRun": "ddgs",
    "LLMMathChain": "numexpr",
    "SerpAPIWrapper": "google-search-results",
    "WikipediaAPIWrapper": "wikipedia",
    "WolframAlphaAPIWrapper": "wolframalpha",
    "load_tools": "mypy-extensions",
}

_ABSENT, _UNCHECKED = object(), object()


def may_have_moved(module: str) -> bool:
    return _package(module) in _OLD_PACKAGES or module in _OLD_PYDANTIC


@functools.cache
def home_of(module: str, name: str) -> str | None:
    """The module to import `name` from: `module` itself if that still works, `None` if none does.

    A home in a package that is not installed is taken on trust.
    """
    is_experimental = module in ("langchain.experimental", "langchain_experimental")
    if is_experimental and RELOCATED.get(name, "").startswith((_COMPAT, "langchain_experimental")):
        return RELOCATED[name]
    if renamed := _renamed(module):
        return renamed if _is_there(renamed, name) else None
    found = _look_up(module, name)
    # Without langchain-community to ask, its relocated names are taken to be gone.
    if found is not _ABSENT and not (found is _UNCHECKED and name in RELOCATED):
        return module
    if _package(module) == "langchain_experimental" and found is _UNCHECKED:
        return module
    return next((home for home in _candidates(module, name) if _is_there(home, name)), None)


def home_of_module(module: str, used: frozenset[str]) -> str | None:
    """Like `home_of`, for a module that is imported whole and of which `used` are read."""
    if renamed := _renamed(module):
        candidates = [renamed]
    else:
        homes = {home_of(module, name) for name in used}
        shared = [home for home in homes if home] if len(homes) == 1 else []
        candidates = [module, *shared, _in_package("langchain_classic", module)]
    for home in candidates:
        if _load(home) is not _ABSENT and all(_is_there(home, name) for name in used):
            return home
    return None


def home_of_star(module: str) -> str | None:
    """Like `home_of`, for `from module import *`. A star would fail on any one dead name."""
    return home_of_module(module, frozenset(_exports(module)))


def is_module(module: str) -> bool:
    """Whether this path gave a module in LangChain 0.x."""
    parent, _, name = module.rpartition(".")
    if name in RELOCATED or name in _exports(parent):  # `load_tools` is also a file's name
        return False
    if _OLD_PLAN_AND_EXECUTE.match(module):
        module = _OLD_PLAN_AND_EXECUTE.sub(_COMPAT, module)
    elif module in ("langchain.experimental", *_OLD_PYDANTIC):
        return True
    elif _package(module) == "langchain" and not _OLD_EXPERIMENTAL.match(module):
        module = _in_package("langchain_classic", module)
    else:
        return False
    return _load(module) not in (_ABSENT, _UNCHECKED)


def packages_for(module: str, name: str = "") -> set[str]:
    """What must be installed, beside this package, to import and use this name."""
    packages = {_package(module).replace("_", "-"), _ALSO_NEEDS.get(name, "")}
    if name and _package(module) == "langchain_classic":
        found = _look_up(module, name)
        if found is _UNCHECKED or _defined_in(found).startswith("langchain_community"):
            packages.add("langchain-community")
    return packages - {"", "langchain", "langchain-core", "plan-and-execute", "pydantic"}


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(_package(module)) is not None


def _renamed(module: str) -> str | None:
    """Its new path, if it has moved as a whole."""
    if _OLD_PLAN_AND_EXECUTE.match(module):
        return _OLD_PLAN_AND_EXECUTE.sub(_COMPAT, module)
    if _OLD_EXPERIMENTAL.match(module):
        return _OLD_EXPERIMENTAL.sub("langchain_experimental", module)
    return "pydantic" if module in _OLD_PYDANTIC else None


def _candidates(module: str, name: str) -> Iterator[str]:
    """Possible homes, best first: a real home comes before a shim that warns."""
    if name in RELOCATED:
        yield RELOCATED[name]
    if module == "langchain":
        sections = [f"langchain.{section}" for section in _ROOT_SECTIONS]
        modules = [section for section in sections if name in _exports(section)]
    elif _package(module) == "langchain":
        # Early releases had deeper paths than langchain-classic kept.
        modules = [module.rsplit(".", depth)[0] for depth in range(module.count("."))]
        modules.append("langchain.schema")  # most modules imported from it, and so had its names
    else:
        return
    for old in modules:
        classic = _in_package("langchain_classic", old)
        if forwarded := _forwarding_address(classic, name):
            yield forwarded
            return
        found = _look_up(classic, name)
        core = ".".join(_defined_in(found).split(".")[:2])
        if core.startswith("langchain_core.") and _look_up(core, name) is found:
            yield core
        if found is not _UNCHECKED or name in _exports(old):
            yield classic
    if module == "langchain":
        yield "langchain_classic"


def _forwarding_address(classic: str, name: str) -> str | None:
    """The module of langchain-community to which langchain-classic hands this name on."""
    contents = getattr(_load(classic), "__dict__", {})
    table = {**contents.get("_module_lookup", {}), **contents.get("DEPRECATED_LOOKUP", {})}
    if table.get(name, "").startswith("langchain_community"):
        return str(table[name])
    forwards_all = classic.partition(".")[2] in ("chat_models", "llms", "tools")
    if forwards_all and name not in contents and name in contents["__all__"]:
        return _in_package("langchain_community", classic)
    return None


def _exports(module: str) -> list[str]:
    if _package(module) != "langchain":
        return []
    return list(getattr(_load(_in_package("langchain_classic", module)), "__all__", ()))


def _is_there(module: str, name: str) -> bool:
    return _look_up(module, name) is not _ABSENT


def _look_up(module: str, name: str) -> Any:
    if (found := _load(module)) not in (_ABSENT, _UNCHECKED):
        found = _quietly(getattr, found, name)
        found = _load(f"{module}.{name}") if found is _ABSENT else found
    return _ABSENT if found is _UNCHECKED and name in SUCCESSORS else found  # we know it has gone


@functools.cache
def _load(module: str) -> Any:
    return _quietly(importlib.import_module, module) if is_installed(module) else _UNCHECKED


def _quietly(fetch: Any, *args: Any) -> Any:
    """The result; `_UNCHECKED` if it needs a package that is missing; else `_ABSENT`."""
    with warnings.catch_warnings(record=True), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            return fetch(*args)
        except Exception as error:  # a module's top level can raise anything
            cause = error.__cause__ or error
            missing = cause.name if isinstance(cause, ModuleNotFoundError) else None
            return _UNCHECKED if missing and not is_installed(missing) else _ABSENT


def _defined_in(value: Any) -> str:
    return str(getattr(value, "__module__", ""))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _in_package(package: str, module: str) -> str:
    return package + module.removeprefix(_package(module))
