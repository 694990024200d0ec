"""The ways in which a job's team is built, and how each one's lead hands out work."""

from dataclasses import dataclass

from tokens.jobs import Job, Step, ToolCall

CONVOKE = "convoke"


@dataclass(frozen=True)
class Team:
    label: str
    framework: str
    # Whether it uses the framework's options for passing results between members without the lead retyping them.
    tuned: bool = False

    @property
    def name(self) -> str:
        return f"{self.framework}-tuned" if self.tuned else self.framework

    def runs(self, job: Job) -> bool:
        """Only deepagents' options change an agent that works alone."""
        return bool(job.lead) or not self.tuned or self.framework == "deepagents"

    def delegate(self, job: Job, stage: tuple[Step, ...]) -> list[ToolCall]:
        """A peer's calls for one stage."""
        return [self._call(step, "\n\n".join([step.task, *self.retyped(job, step)])) for step in stage]

    def retyped(self, job: Job, step: Step) -> list[str]:
        """What a peer's lead must copy into a delegation. What repeats comes first, where a cache can serve it."""
        if not self.tuned:
            return [job.request] * step.needs_request + [need.answer for need in step.needs]
        # Agno shares earlier tasks and answers but not the user's message, so that is copied once.
        first_to_need_request = next(each for each in job.steps if each.needs_request)
        return [job.request] if self.framework == "agno" and step is first_to_need_request else []

    def _call(self, step: Step, text: str) -> ToolCall:
        match self.framework:
            case "deepagents":
                return ToolCall("task", {"description": text, "subagent_type": step.agent.name})
            case "agno":
                return ToolCall("delegate_task_to_member", {"member_id": step.agent.name, "task": text})
            case _:
                return ToolCall(step.agent.name, {"request": text})


def plan(job: Job) -> dict[str, object]:
    """Convoke's one call for the whole job. Reviews and revisions are not in it, since `review` causes them."""
    steps = [step for step in job.steps if step.approves is None and not step.is_revision]
    listed = [
        {"id": step.id, "agent": step.agent.name, "task": step.task}
        | ({"needs": [need.id for need in step.needs]} if step.needs else {})
        for step in steps
    ]
    return {"steps": listed, "result": steps[-1].id}


TEAMS = (
    Team("Convoke", CONVOKE),
    Team("deepagents", "deepagents"),
    Team("deepagents, tuned", "deepagents", tuned=True),
    Team("Agno", "agno"),
    Team("Agno, tuned", "agno", tuned=True),
    Team("ADK", "adk"),
    Team("ADK, tuned", "adk", tuned=True),
)
