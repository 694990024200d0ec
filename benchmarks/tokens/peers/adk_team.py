"""Google's ADK: a lead with `single_turn` sub-agents, which ADK recommends over `AgentTool`.

Tuned, answers go into the session's state, and from there into the instructions of the agents that need them.
If the job ends with a text and not a review, its author is an `AgentTool` with `skip_summarization`, so that the
lead does not retype it. Members are not offered `transfer_to_agent`.
"""

# mypy: disable-error-code="import-not-found"

from typing import Any

from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.genai.types import Content, Part
from mcp import StdioServerParameters

from tokens.jobs import Agent, Job
from tokens.peers.driver import Setup, main

NO_TRANSFERS = {"disallow_transfer_to_parent": True, "disallow_transfer_to_peers": True}


def shared_state(job: Job, member: Agent) -> dict[str, Any]:
    """The settings with which a member reads what it needs from the state, and saves its answer there."""

    def append_answer(callback_context: Any, llm_response: Any) -> None:
        if text := llm_response.content.parts[0].text:
            callback_context.state[member.name] = callback_context.state.get(member.name, "") + f"{text}\n\n"

    needs_request = any(step.needs_request for step in job.steps if step.agent == member)
    keys = ["request"] * needs_request + [source.name for source in job.sources(member)]
    instruction = "\n\n".join([member.instructions, *(f"{{{key}?}}" for key in keys)])
    # `output_key` keeps only the latest answer, which is not enough for an agent that has several steps in a stage.
    if any(sum(step.agent == member for step in stage) > 1 for stage in job.stages):
        return {"instruction": instruction, "after_model_callback": append_answer}
    return {"instruction": instruction, "output_key": member.name}


def build(setup: Setup) -> Any:
    job = setup.job
    model = OpenAILlm(model="mock", base_url=setup.model_url, api_key="mock")
    server = StdioConnectionParams(server_params=StdioServerParameters(**setup.library), timeout=60)

    def agent(member: Agent, **settings: Any) -> Any:
        tools = [McpToolset(connection_params=server)] if member.has_tools else []
        settings |= shared_state(job, member) | NO_TRANSFERS if setup.tuned else {"instruction": member.instructions}
        return LlmAgent(name=member.name, description=member.description, model=model, tools=tools, **settings)

    if not job.lead:
        return agent(job.members[0])
    last = job.steps[-1]
    direct = [last.agent] if setup.tuned and last.approves is None else []
    return LlmAgent(
        name=job.lead.name,
        model=model,
        instruction=job.lead.instructions,
        sub_agents=[agent(member, mode="single_turn") for member in job.members if member not in direct],
        tools=[AgentTool(agent(member), skip_summarization=True) for member in direct],
    )


async def run(setup: Setup) -> list[str]:
    root, answers = build(setup), []
    async with InMemoryRunner(agent=root, app_name="benchmark") as runner:
        state = {"request": setup.job.request}
        await runner.session_service.create_session(app_name="benchmark", user_id="u", session_id="s", state=state)
        for message, _ in setup.job.exchanges:
            answer, content = "", Content(role="user", parts=[Part(text=message)])
            async for event in runner.run_async(user_id="u", session_id="s", new_message=content):
                if event.author == root.name and event.is_final_response() and event.content:
                    part = event.content.parts[0]
                    answer = part.text or part.function_response.response["result"]
            answers.append(answer)
    return answers


if __name__ == "__main__":
    main(run)
