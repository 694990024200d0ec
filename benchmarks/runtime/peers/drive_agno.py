"""Agno, with a checkpoint in SQLite after each batch of tool calls."""

# mypy: disable-error-code="import-not-found"

import argparse
import asyncio

import tasks
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.tools.mcp import MCPTools
from mcp import StdioServerParameters


async def main(args: argparse.Namespace) -> None:
    async with MCPTools(server_params=StdioServerParameters(command="node", args=args.tools)) as tools:
        agent = Agent(
            id="bench",
            model=OpenAIChat(id="mock", base_url=args.base_url, api_key="mock"),
            tools=[tools],
            instructions=tasks.INSTRUCTIONS,
            db=SqliteDb(db_file=args.db),
            checkpoint="tool-batch",
            telemetry=False,
        )

        async def run(task: str, prompt: str) -> str:
            return str((await agent.arun(prompt, run_id=task, session_id=task)).content)

        await tasks.measure(args, run)


if __name__ == "__main__":
    asyncio.run(main(tasks.arguments()))
