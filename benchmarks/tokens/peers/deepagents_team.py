"""deepagents: a deep agent that calls its subagents with `task`.

Tuned, a subagent that needs earlier results is a fork of the lead's conversation, and every agent has the fewest
file tools that deepagents allows.
"""

# mypy: disable-error-code="import-not-found"

from deepagents import create_deep_agent
from deepagents.middleware import FilesystemMiddleware
from langchain.agents.middleware import before_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from tokens.jobs import Agent
from tokens.peers.driver import Setup, main


def file_tools(setup: Setup) -> list[object]:
    return [FilesystemMiddleware(tools=["read_file"])] if setup.tuned else []


def subagent(setup: Setup, member: Agent, tools: list[object]) -> dict[str, object]:
    def add_instructions(_state: object, _runtime: object) -> dict[str, object]:
        return {"messages": [{"role": "user", "content": member.instructions}]}

    spec = {"name": member.name, "description": member.description, "tools": tools if member.has_tools else []}
    if setup.tuned and setup.job.sources(member):
        # A `system_prompt` would come before the inherited messages, and the cache could not serve those.
        return {**spec, "mode": "fork", "middleware": [*file_tools(setup), before_agent(add_instructions)]}
    return {**spec, "system_prompt": member.instructions, "middleware": file_tools(setup)}


async def run(setup: Setup) -> list[str]:
    job = setup.job

    async with MultiServerMCPClient({"docs": {"transport": "stdio", **setup.library}}).session("docs") as session:
        tools = await load_mcp_tools(session)
        agent = create_deep_agent(
            ChatOpenAI(model="mock", base_url=setup.model_url, api_key="mock", use_responses_api=False),
            [] if job.lead else tools,
            system_prompt=(job.lead or job.members[0]).instructions,
            subagents=[subagent(setup, member, tools) for member in job.members] if job.lead else None,
            middleware=file_tools(setup),
            checkpointer=InMemorySaver(),
        )
        answers = []
        for message, _ in job.exchanges:
            request = {"messages": [{"role": "user", "content": message}]}
            state = await agent.ainvoke(request, {"configurable": {"thread_id": "benchmark"}})
            answers.append(str(state["messages"][-1].content))
        return answers


if __name__ == "__main__":
    main(run)
