"""Google's ADK, as a resumable app with its sessions in SQLite, and its own OpenAI client rather than LiteLLM."""

# mypy: disable-error-code="import-not-found"

import argparse
import asyncio

import tasks
from google.adk.agents import LlmAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.genai.types import Content, Part
from mcp import StdioServerParameters


async def main(args: argparse.Namespace) -> None:
    server = StdioServerParameters(command="node", args=args.tools)
    agent = LlmAgent(
        name="bench",
        model=OpenAILlm(model="mock", base_url=args.base_url, api_key="mock"),
        instruction=tasks.INSTRUCTIONS,
        tools=[McpToolset(connection_params=StdioConnectionParams(server_params=server, timeout=60))],
    )
    app = App(name="bench", root_agent=agent, resumability_config=ResumabilityConfig(is_resumable=True))
    sessions = SqliteSessionService(args.db)
    async with Runner(app=app, session_service=sessions) as runner:

        async def run(task: str, prompt: str) -> str:
            await sessions.create_session(app_name="bench", user_id="u", session_id=task)
            message = Content(role="user", parts=[Part(text=prompt)])
            answer = ""
            async for event in runner.run_async(user_id="u", session_id=task, new_message=message):
                if event.content and event.content.parts:
                    answer = event.content.parts[0].text or answer
            return answer

        await tasks.measure(args, run)


if __name__ == "__main__":
    asyncio.run(main(tasks.arguments()))
