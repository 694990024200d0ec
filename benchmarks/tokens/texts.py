"""Filler prose from a seed. It has the vocabulary of business documents, and means nothing."""

import random

SUBJECTS = (
    "the support team", "each regional office", "the current contract", "the audit committee", "the billing service",
    "a line manager", "the security review", "the migration plan", "the finance department", "an external adviser",
    "the on-call engineer", "the standard policy", "the latest quarterly report", "the account owner",
)  # fmt: skip
VERBS = (
    "records", "must approve", "does not cover", "has reduced", "will review", "depends on", "recommends",
    "is responsible for", "rarely mentions", "sets a limit on", "has asked about", "can postpone",
)  # fmt: skip
OBJECTS = (
    "requests for additional storage", "the cost of travel and lodging", "changes to the production database",
    "access to customer records", "the renewal of annual licences", "delays in processing refunds",
    "the retention of backups", "training for new employees", "response times for urgent tickets",
    "payments to overseas suppliers", "the replacement of old equipment", "exceptions to the usual schedule",
)  # fmt: skip
ENDINGS = (
    "within {n} working days", "unless the total exceeds {n} percent of the budget", "as section {n} explains",
    "although {n} cases remain open", "before the end of the financial year", "when both parties agree in writing",
    "because demand rose by {n} percent", "except during a declared emergency", "at {n} of the sites surveyed",
)  # fmt: skip
SENTENCES_IN_A_PARAGRAPH = 5


def prose(title: str, words: int) -> str:
    """A heading and at least `words` words, which depend only on the title."""
    dice = random.Random(title)
    sentences: list[str] = []
    while words > 0:
        sentence = " ".join(dice.choice(part) for part in (SUBJECTS, VERBS, OBJECTS, ENDINGS))
        sentences.append(sentence.format(n=dice.randint(2, 90)).capitalize() + ".")
        words -= len(sentence.split())
    starts = range(0, len(sentences), SENTENCES_IN_A_PARAGRAPH)
    return "\n\n".join([f"# {title}", *(" ".join(sentences[at : at + SENTENCES_IN_A_PARAGRAPH]) for at in starts)])
