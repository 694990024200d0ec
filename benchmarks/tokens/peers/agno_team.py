"""Agno: a Team in its default mode, `coordinate`. Tuned, it has `share_member_interactions`."""

# mypy: disable-error-code="import-not-found"

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.team import Team
from agno.tools.mcp import MCPTools
from mcp import StdioServerParameters

from tokens.peers.driver import Setup, main


async def run(setup: Setup) -> list[str]:
    job = setup.job
    model = OpenAIChat(id="mock", base_url=setup.model_url, api_key="mock")
    async with MCPTools(server_params=StdioServerParameters(**setup.library)) as tools:
        if job.lead:
            members = [
                Agent(
                    id=member.name,
                    name=member.name,
                    role=member.description,
                    instructions=member.instructions,
                    model=model,
                    tools=[tools] if member.has_tools else [],
                )
                for member in job.members
            ]
            target = Team(
                members=members, model=model, instructions=job.lead.instructions, share_member_interactions=setup.tuned
            )
        else:
            target = Agent(
                model=model,
                instructions=job.members[0].instructions,
                tools=[tools],
                db=InMemoryDb(),
                add_history_to_context=True,
                # The default of 3 would hide answers that the last turn needs.
                num_history_runs=len(job.exchanges),
            )
        return [str((await target.arun(message, session_id="benchmark")).content) for message, _ in job.exchanges]


if __name__ == "__main__":
    main(run)
