"""The scripted model. It makes a job's decisions, but only if the request holds everything that they rest on."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trial import Broken, require

from tokens import library
from tokens.chat import Json, Request, compact
from tokens.jobs import Job, Step, ToolCall
from tokens.teams import CONVOKE, Team, plan

LEAD = "lead"


@dataclass(frozen=True)
class Reply:
    # Unique within a pass, as in `alder-2` for that step's second model call.
    label: str
    message: Json
    # How many requests should be in flight together, counting this one.
    concurrent: int


def say(text: str) -> Json:
    return {"role": "assistant", "content": text}


def call_tools(request: Request, label: str, calls: Sequence[tuple[str, Mapping[str, object]]]) -> Json:
    made = []
    for index, (tool, arguments) in enumerate(calls):
        name = request.tool_named(tool)
        require(name is not None, f"{label} is not offered the tool {tool}")
        call_id = "call_" + hashlib.sha256(f"{label} {index}".encode()).hexdigest()[:24]
        function = {"name": name, "arguments": compact(arguments)}
        made.append({"index": index, "id": call_id, "type": "function", "function": function})
    return {"role": "assistant", "content": None, "tool_calls": made}


def pairs(calls: Sequence[ToolCall]) -> list[tuple[str, Mapping[str, object]]]:
    return [(call.tool, call.arguments) for call in calls]


def results(rounds: Sequence[Sequence[ToolCall]]) -> list[str]:
    return [library.call(call.tool, call.arguments) for calls in rounds for call in calls]


def require_readable(request: Request, label: str, texts: Sequence[str]) -> None:
    for text in texts:
        require(request.contains(text), f"the request of {label} lacks the text that starts {text[:60]!r}")


class Script:
    def __init__(self, job: Job, team: Team) -> None:
        self.job, self.team = job, team
        self.unfinished = job.steps
        self.calls: Counter[str] = Counter()
        self.rounds_done: Counter[str] = Counter()

    def reply(self, request: Request) -> Reply:
        """Raises `Broken` if the request is not one that the job leads to."""
        stage = next((stage for stage in self.job.stages if any(step in self.unfinished for step in stage)), ())
        waiting = [step for step in stage if step in self.unfinished]
        for step in waiting:
            # One agent may have several steps in a stage, and then the task tells them apart.
            if request.contains(step.agent.instructions) and (len(stage) == 1 or request.contains(step.task)):
                label = self._label(step.id)
                return Reply(label, self._work(request, label, step), len(waiting))
        if not self.job.lead or not request.contains(self.job.lead.instructions):
            raise Broken(f"a request is for none of {[step.id for step in waiting]}: {request.text[-300:]!r}")
        label = self._label(LEAD)
        return Reply(label, self._lead(request, label, stage), 1)

    def _label(self, name: str) -> str:
        self.calls[name] += 1
        return f"{name}-{self.calls[name]}"

    def _lead(self, request: Request, label: str, stage: tuple[Step, ...]) -> Json:
        require_readable(request, label, [self.job.request])
        is_convoke = self.team.framework == CONVOKE
        delegations = 1 if is_convoke else len(self.job.stages)
        require(self.calls[LEAD] <= delegations + (not stage), f"a delegation failed: {request.text[-300:]!r}")
        if not is_convoke:
            # A peer's lead decides what follows a review, so it must have read the verdict.
            reviews = [step for step in self.job.steps if step.approves is not None and step not in self.unfinished]
            require_readable(request, label, [review.answer for review in reviews[-1:]])
        if not stage:
            _, answer = self.job.exchanges[-1]
            require_readable(request, label, [answer])
            return say(answer)
        if is_convoke:
            return call_tools(request, label, [("plan", plan(self.job))])
        require_readable(request, label, [text for step in stage for text in self.team.retyped(self.job, step)])
        return call_tools(request, label, pairs(self.team.delegate(self.job, stage)))

    def _work(self, request: Request, label: str, step: Step) -> Json:
        # Convoke words a reviewer's task itself, and takes the verdict through `finish`.
        is_built_in_review = step.approves is not None and self.team.framework == CONVOKE
        done = self.rounds_done[step.id]
        texts = [need.answer for need in step.needs] + results(step.rounds[:done])
        texts += [step.task] * (not is_built_in_review) + [self.job.request] * step.needs_request
        require_readable(request, label, texts)

        if step.follows_up:
            [passages] = results(self.job.steps[step.follows_up - 1].rounds[:1])
            if not request.contains(passages) and self.calls[step.id] == 1:
                handle = f"turn.{step.follows_up}/result.1"
                require_readable(request, label, [handle])
                return call_tools(request, label, [("read_result", {"handle": handle})])
            require_readable(request, label, [passages])
        if done < len(step.rounds):
            self.rounds_done[step.id] += 1
            return call_tools(request, label, pairs(step.rounds[done]))
        self.unfinished.remove(step)
        if is_built_in_review:
            return call_tools(request, label, [("finish", {"approved": step.approves, "feedback": step.answer})])
        return say(step.answer)
