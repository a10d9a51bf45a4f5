"""The functions that the stored run names. Its log holds their import paths, so they must stay here."""


def starts_right(completions, solution, **kwargs):
    replies = [completion[-1]["content"] for completion in completions]
    return [1.0 if reply.startswith(gold) else -1.0 for reply, gold in zip(replies, solution, strict=True)]


def politely(questions, **kwargs):
    return [f"Please tell me. {question}" for question in questions]


def is_about_cups(rewrite, **kwargs):
    return "cups" in rewrite
