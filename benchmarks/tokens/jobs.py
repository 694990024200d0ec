"""The three jobs: their agents, and every decision and answer. Nothing here depends on a framework."""

from dataclasses import dataclass

from tokens.library import document_id
from tokens.texts import prose


@dataclass(frozen=True)
class Agent:
    name: str
    description: str
    instructions: str
    has_tools: bool = False


@dataclass(frozen=True)
class ToolCall:
    tool: str
    arguments: dict[str, str]


@dataclass(frozen=True)
class Step:
    """One piece of work for one agent: a delegation, or a turn of the conversation."""

    id: str
    agent: Agent
    task: str
    answer: str
    # The tool calls of each model reply before the answer.
    rounds: tuple[tuple[ToolCall, ...], ...] = ()
    # The agent must be able to read the answers of these steps.
    needs: tuple["Step", ...] = ()
    needs_request: bool = False
    # The number of an earlier turn, whose search results the agent must be able to read.
    follows_up: int | None = None
    # Set if the step is a review.
    approves: bool | None = None
    is_revision: bool = False


@dataclass(frozen=True)
class Job:
    name: str
    # The steps of one stage are independent, and run concurrently.
    stages: tuple[tuple[Step, ...], ...]
    # A conversation has neither of these. Its steps are the user's turns.
    lead: Agent | None = None
    request: str = ""

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage]

    @property
    def members(self) -> list[Agent]:
        return list(dict.fromkeys(step.agent for step in self.steps))

    @property
    def exchanges(self) -> list[tuple[str, str]]:
        """Each message from the user, and the answer that the user must get."""
        if not self.lead:
            return [(step.task, step.answer) for step in self.steps]
        last_text = [step for step in self.steps if step.approves is None][-1]
        return [(self.request, last_text.answer)]

    def sources(self, agent: Agent) -> list[Agent]:
        """The agents whose answers this one reads, in the order in which it first needs them."""
        return list(dict.fromkeys(need.agent for step in self.steps if step.agent == agent for need in step.needs))


def look_up(query: str, documents: int) -> tuple[tuple[ToolCall, ...], ...]:
    """A search, and then the best documents read together."""
    search = (ToolCall("search", {"query": query}),)
    reads = tuple(ToolCall("read", {"id": document_id(query, rank + 1)}) for rank in range(documents))
    return (search, reads) if reads else (search,)


def fan_out() -> Job:
    lead = Agent(
        "lead",
        "Leads supplier evaluations.",
        "You lead supplier evaluations. Have each supplier researched separately and at the same time, and then have "
        "the writer compare them. Do no research or writing yourself. Answer with the writer's text, unchanged.",
    )
    researcher = Agent(
        "researcher",
        "Given one supplier, returns a detailed report on it from the company's documents.",
        "You research one supplier. Search the company's documents, and read the most relevant ones in full. Report "
        "prices, security, support and contract terms, with exact figures. Say so when the documents are silent.",
        has_tools=True,
    )
    writer = Agent(
        "writer",
        "Given reports on suppliers and the user's request, returns a comparison with a recommendation.",
        "You write for busy executives. Use only the reports that you are given. Lead with a recommendation, compare "
        "the suppliers on the points that the user asked about, and end with the risks. Keep every figure exact.",
    )
    suppliers = ("Alder", "Birchwood", "Cobalt", "Dunmore", "Everline", "Foxglove")
    reports = tuple(
        Step(
            name.lower(),
            researcher,
            f"Research {name} as a payroll supplier for 900 employees: prices, security, support and contract terms.",
            prose(f"Report on {name}", 600),
            look_up(f"{name} payroll", 2),
        )
        for name in suppliers
    )
    task = "Compare the six suppliers, and recommend one."
    comparison = Step("compare", writer, task, prose("Comparison", 700), needs=reports, needs_request=True)
    request = (
        f"We are replacing our payroll system for 900 employees next year. Evaluate {', '.join(suppliers)} on prices, "
        "security, support and contract terms, and give me a two-page comparison with a recommendation for the board."
    )
    return Job("fan-out", (reports, (comparison,)), lead, request)


def conversation() -> Job:
    assistant = Agent(
        "assistant",
        "Answers questions about the staff handbook.",
        "You answer employees' questions from the staff handbook. Search it before you answer on a new subject, and "
        "read a whole document if the passages are not enough. Be brief, and keep every figure exact.",
        has_tools=True,
    )
    turns: list[Step] = []

    def ask(question: str, query: str = "", documents: int = 0, *, sums_up: bool = False) -> None:
        """Without a query, the answer comes from the previous turn's passages, or sums up every answer."""
        number = len(turns) + 1
        turn = Step(
            f"turn-{number}",
            assistant,
            question,
            prose(f"Answer {number}", 250 if sums_up else 120),
            look_up(query, documents) if query else (),
            needs=tuple(turns if sums_up else turns[-1:]),
            follows_up=None if query or sums_up else number - 1,
        )
        turns.append(turn)

    ask("I am moving to our Lisbon office in May. What relocation costs does the company cover?", "relocation costs")
    ask("Does that include my partner's travel?")
    ask("How does the move affect my salary and my taxes?", "salary abroad", 1)
    ask("What happens to the leave that I have already earned?", "leave transfer")
    ask("Will my health insurance still apply there?", "health insurance abroad")
    ask("And is there a waiting period for that?")
    ask("Who arranges the work permit, and what do I have to provide?", "work permit", 1)
    ask("Can I work remotely for the first month?", "remote work")
    ask("Do I have to repay anything if I leave within a year?", "relocation repayment")
    ask("Sum up everything you have told me as a checklist.", sums_up=True)
    return Job("conversation", tuple((turn,) for turn in turns))


def planned() -> Job:
    lead = Agent(
        "lead",
        "Leads incident reviews.",
        "You lead incident reviews. Plan the work, and give each part to the right specialist. A report must have the "
        "editor's approval. Do no research or writing yourself. Answer with the approved report, unchanged.",
    )
    engineer = Agent(
        "engineer",
        "Given an incident, returns its technical timeline from the engineering records.",
        "You reconstruct incidents. Search the engineering records, and read the most relevant ones in full. Report "
        "what changed, what failed and what was done, in order and with times. Keep facts apart from guesses.",
        has_tools=True,
    )
    support = Agent(
        "support",
        "Given an incident, returns its effect on customers from the support records.",
        "You assess harm to customers. Search the support records, and read the most relevant ones in full. Report "
        "who was affected, for how long, what they were told and what they are owed, with exact figures.",
        has_tools=True,
    )
    analyst = Agent(
        "analyst",
        "Given findings on an incident, returns its causes and the actions that would prevent it.",
        "You find root causes. Use only the findings that you are given. Separate the trigger from the conditions that "
        "let it do harm, blame no person, and propose actions in order of their value.",
    )
    writer = Agent(
        "writer",
        "Given findings, an analysis and the user's request, returns a report. Also revises it after feedback.",
        "You write incident reports. Use only the material that you are given, cover everything that the user asked "
        "for, and keep every figure exact. After feedback, return the whole revised report.",
    )
    editor = Agent(
        "editor",
        "Given a report and the user's request, approves the report or says what must change.",
        "You review reports. Approve one only if it is clear and covers everything that the user asked for. Otherwise "
        "reject it, and say exactly what must change.",
    )
    timeline = Step(
        "timeline",
        engineer,
        "Reconstruct the timeline of the checkout outage of 14 March.",
        prose("Timeline", 400),
        look_up("checkout outage log", 2),
    )
    impact = Step(
        "impact",
        support,
        "Establish how the checkout outage of 14 March affected customers.",
        prose("Customer impact", 400),
        look_up("checkout outage tickets", 2),
    )
    task = "Find the root causes of the checkout outage, and propose actions."
    causes = Step("causes", analyst, task, prose("Causes", 500), needs=(timeline, impact))
    write, check = "Write the incident report.", "Review this incident report."
    material = (timeline, impact, causes)
    draft = Step("report", writer, write, prose("Incident report", 800), needs=material, needs_request=True)
    feedback = prose("Rejected: the actions have no owners or dates", 60)
    rejection = Step("rejection", editor, check, feedback, needs=(draft,), needs_request=True, approves=False)
    revision = Step(
        "revision",
        writer,
        write,
        prose("Revised incident report", 850),
        needs=(*material, draft, rejection),
        needs_request=True,
        is_revision=True,
    )
    verdict = "Approved. The report covers everything that was asked for."
    approval = Step("approval", editor, check, verdict, needs=(revision,), needs_request=True, approves=True)
    request = (
        "Write the incident report for the checkout outage of 14 March, for our leadership team. It needs a timeline, "
        "the effect on customers, the root causes, and actions that each have an owner and a date."
    )
    stages = ((timeline, impact), (causes,), (draft,), (rejection,), (revision,), (approval,))
    return Job("planned", stages, lead, request)


JOBS = {job.name: job for job in (fan_out(), conversation(), planned())}
