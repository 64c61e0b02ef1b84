"""Who is in the race, and under what name."""

from benchmarks.race.llm_compiler import LLMCompiler
from benchmarks.race.peers.pydantic_code_mode import PydanticCodeMode
from benchmarks.race.peers.quickjs import QuickJS
from benchmarks.race.peers.smolagents_code import Smolagents
from benchmarks.race.racers import OldPackage, Ours, Racer, ToolLoop

PACKAGES = ("langchain_experimental", "langchain_quickjs", "pydantic_ai_harness", "smolagents")
PEERS: dict[str, Racer] = {
    "pydantic-ai": PydanticCodeMode(),
    "smolagents": Smolagents(),
    "langchain-quickjs": QuickJS(),
}
OURS, OURS_IN_JSON = "programs", "JSON plans"
TOOL_LOOP, COMPILER, OLD = "create_agent", "LLMCompiler's method", "langchain-experimental"
RACERS: dict[str, Racer] = {
    OURS: Ours(writes_python=True),
    OURS_IN_JSON: Ours(),
    TOOL_LOOP: ToolLoop(),
    **PEERS,
    COMPILER: LLMCompiler(),
    OLD: OldPackage(),
    "langchain-experimental, fewest steps": OldPackage(lumped=True),
    "JSON, not read-only, with depends_on": Ours(read_only=False, says_depends_on=True),
    "JSON, not read-only, same plan": Ours(read_only=False),
}
