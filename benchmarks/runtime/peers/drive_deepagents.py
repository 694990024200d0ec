"""deepagents, with a checkpoint in SQLite before each step."""

# mypy: disable-error-code="import-not-found"

import argparse
import asyncio

import tasks
from deepagents import create_deep_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def main(args: argparse.Namespace) -> None:
    mcp = MultiServerMCPClient({"t": {"transport": "stdio", "command": "node", "args": args.tools}})
    async with mcp.session("t") as session, AsyncSqliteSaver.from_conn_string(args.db) as saver:
        agent = create_deep_agent(
            ChatOpenAI(model="mock", base_url=args.base_url, api_key="mock", use_responses_api=False),
            await load_mcp_tools(session),
            system_prompt=tasks.INSTRUCTIONS,
            checkpointer=saver,
        )

        async def run(task: str, prompt: str) -> str:
            request = {"messages": [{"role": "user", "content": prompt}]}
            state = await agent.ainvoke(request, {"configurable": {"thread_id": task}}, durability="sync")
            return str(state["messages"][-1].content)

        await tasks.measure(args, run)


if __name__ == "__main__":
    asyncio.run(main(tasks.arguments()))
