"""Have wrong samples criticised, and their problems solved again in the light of the critique."""

import re
from dataclasses import dataclass
from typing import Any

from clpo_trl._grading import strip_thinking
from clpo_trl._grading.golds import usable_gold
from clpo_trl._options import option, require_one_of, require_positive
from clpo_trl._prompts import Prompt, as_request
from clpo_trl._questions import Problem, question_of, with_question
from clpo_trl.methods._context import Context
from clpo_trl.methods._guests import GUEST_COUNTS, Guest
from clpo_trl.methods._method import Method, Needs, Round
from clpo_trl.methods._records import Group, Reply, Sample, Settings
from clpo_trl.methods._rewriting.numbers import as_magnitude, numbers_in
from clpo_trl.methods._rewriting.words import topics

SHOWN = "Problem: {question}\n\n<attempt>{attempt}</attempt>\n\n"
_CRITIQUE = (
    SHOWN + "{verdict} Go through the attempt step by step, and say where it goes wrong and why. Do not solve the "
    "problem. Reply in under {limit} tokens."
)
_REFINE = (
    "{question}\n\n<attempt>{attempt}</attempt>\n\n<critique>{critique}</critique>\n\nNow solve the problem from the "
    "start, and show the working. Write as if you saw it for the first time, with no word of the attempt or the "
    "critique."
)
_OF_THE_CRITIQUE = (
    r"critiqu|\bcritic(?:s|ism)?\b|feedback|apolog|\bI(?:'m| am) sorry|\A\W*sorry|\byou(?:'re| are) (?:right|correct)"
    r"|pointing (?:it |that |this )?out|ground.truth|</?attempt>|\b(?:the|this|that|my|your|first|original) attempt"
    r"|\b(?:earlier|previous|prior|your|corrected) (?:attempt|solution|response)|\b(?:earlier|prior|your) answer"
    r"|\b(?:given|provided|stated|reference) answer\b(?! (?:choice|option))|批评|点评|反馈|之前的(?:解答|回答|尝试)"
)
_HEARSAY = r"\b(?:told|user (?:says|said)|supposed to be|hint)\b[^.=\n]{0,30}"
_STEP_LABEL = re.compile(r"\bstep \d+|^\W{0,5}\d{1,2}[.)] ", re.IGNORECASE | re.MULTILINE)
_OPERATION = re.compile(
    r"[\d)}](?: [a-z/]{2,20}){0,3} ?(?:[-−+*/x×÷^]|\\times|\\cdot|\\div) ?[\d($\\]{1,9}"
    r"|\b(?:plus|minus|less|times|divided by)\b|\b(?:add|subtract|multiply|divid)\w* \$?\d",
    re.IGNORECASE,
)


@dataclass(kw_only=True)
class Criticising(Method):
    """The base of the methods in which a sample is criticised."""

    critique_max_completion_length: int = option(1024, "Most tokens of a critique, and of the attempt that it reads.")

    def __post_init__(self) -> None:
        require_positive(self, "critique_max_completion_length")

    def shown(self, problem: Problem, sample: Sample, ctx: Context) -> dict[str, Any]:
        """What fills a request. Thinking is left out, unless there is nothing else, or only a forced answer."""
        attempt = self._ending(sample.text if sample.inserted else sample.reply or sample.text, ctx)
        return {"question": question_of(problem), "attempt": attempt, "limit": self.critique_max_completion_length}

    def round_of(self, template: str, **sizes: Any) -> Round:
        """One in which the policy reads this request."""
        limit, blanks = self.critique_max_completion_length, dict.fromkeys(("attempt", "critique"), "...")

        def request(problem: Problem, chat: bool) -> Prompt:
            text = template.format(question=question_of(problem), verdict=_verdict("..."), limit=limit, **blanks)
            return as_request(text, chat)

        return Round(n=1, request=request, limited_by="critique_max_completion_length", **sizes)

    def _ending(self, text: str, ctx: Context) -> str:
        """As much of the text's end as a critique may take, without control tokens, which would forge a turn."""
        ids = ctx.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return str(ctx.tokenizer.decode(ids[-self.critique_max_completion_length :], skip_special_tokens=True)).strip()


@dataclass(kw_only=True)
class Refining(Criticising):
    """The base of those that solve the problem again."""

    critic: str = option("policy", "Who criticises a wrong sample: policy, teacher, or fixed for a set sentence.")
    critique_show_answer: bool = option(True, "Tell the critic the gold answer, or state it in the fixed sentence.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of(self, critic=("policy", "teacher", "fixed"))

    def refining(self, args: Settings, share: float, **more: Any) -> Needs:
        """The needs of a method that refines about this share of its samples."""
        limit, sizes = self.critique_max_completion_length, {"usual": share * args.num_generations}
        sizes["most"] = args.num_generations
        rounds = {"solve": Round()}
        if self.critic == "policy":
            rounds["critique"] = self.round_of(_CRITIQUE, max_tokens=limit, quoted=limit, **sizes)
        rounds["refine"] = self.round_of(_REFINE, quoted=limit if self.critic == "fixed" else 2 * limit, **sizes)
        teacher = "critic=teacher" if self.critic == "teacher" else None
        return Needs(rounds=rounds, teacher=teacher, counts=GUEST_COUNTS, **more)

    async def refinements(self, group: Group, ctx: Context) -> list[Guest]:
        """What came of each wrong sample."""
        wrong = [completion.sample for completion in group.completions if completion.correct is False]
        return await ctx.gather(*(self._refinement(group.problem, sample, ctx) for sample in wrong))

    async def _refinement(self, problem: Problem, sample: Sample, ctx: Context) -> Guest:
        shown, gold = self.shown(problem, sample, ctx), usable_gold(problem.get("solution"))
        critique = await self._critique(shown, _verdict(gold if self.critique_show_answer else None), ctx)
        if critique.fault or not critique.text:
            return Guest(rejection=critique.fault or "empty")
        prompt = with_question(problem, _REFINE.format(**shown, critique=critique.text))["prompt"]
        if len(ctx.encode(prompt)) + (ctx.args.max_completion_length or 1) > ctx.max_length:
            return Guest(rejection="too_long", critique=critique.text)
        (completion,) = (await ctx.solve(problem, n=1, prompt=prompt, name="refine")).completions
        text, rejection = completion.sample.text, None
        if speaks_of_the_critique(str(problem["prompt"]), text, gold):
            rejection = "mentions_critique"
        elif completion.sample.inserted and self.critique_show_answer:  # its working has not reached its answer
            rejection = "cut_off"
        elif completion.correct and only_copies(question_of(problem), text, gold):
            rejection = "copies_gold"
        return Guest(text, None if rejection else completion, rejection, critique.text)

    async def _critique(self, shown: dict[str, Any], verdict: str, ctx: Context) -> Reply:
        """One that was cut off is still of use, since it is only read."""
        if self.critic == "fixed":
            return Reply(verdict)
        request = as_request(_CRITIQUE.format(**shown, verdict=verdict), ctx.chats(self.critic))
        reply = await ctx.write(request, by=self.critic, max_tokens=shown["limit"], name="critique")
        return Reply(self._ending(strip_thinking(reply.text) or "", ctx), fault=reply.fault)


def _verdict(gold: str | None) -> str:
    return "The attempt is wrong." + ("" if gold is None else f" The answer is {gold}.")


def speaks_of_the_critique(prompt: str, refinement: str, gold: str | None) -> bool:
    """Under the bare prompt, that would teach the model to cite what is not there. The prompt's own words are fair."""
    signs = _OF_THE_CRITIQUE + ("" if gold is None else rf"|{_HEARSAY}(?<![\w.]){re.escape(gold)}(?!\w)")
    return any(found[0].lower() not in prompt.lower() for found in re.finditer(signs, refinement, re.IGNORECASE))


def only_copies(question: str, refinement: str, gold: str | None) -> bool:
    """Whether it states the gold, and adds to the question no number, no operation and few words."""
    if gold is None:
        return False
    text, of_gold = _STEP_LABEL.sub(" ", refinement), numbers_in(gold).keys() | {as_magnitude(gold)}
    used, given = numbers_in(text).keys(), numbers_in(question).keys()
    if of_gold.isdisjoint(used) and gold.lower() not in text.lower():
        return False
    known = f"{question} {gold}"
    if used - given - of_gold - {1} or {*_OPERATION.findall(text)} - {*_OPERATION.findall(known)}:  # 1 is a pronoun
        return False
    return len(topics(text) - topics(known)) < (20 if given else 8)
