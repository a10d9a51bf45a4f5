"""Drive a method with no model: a sample's text is the next letter of its prompt's pattern, as in `q/RWWC`."""

from types import SimpleNamespace

from clpo_trl import CLPOConfig
from clpo_trl._sampling.driver import Driver
from clpo_trl._training.metrics import rollout_metrics
from clpo_trl.methods import Completion, Group, Sample
from tests.scripted import MIXED, settings


class Policy:
    """The sampler and the scorer."""

    tokenizer, max_length = SimpleNamespace(added_tokens_decoder={}, chat_template=None), 1000
    as_sample = None

    def __init__(self):
        self.rounds, self.logged = [], []

    def encode(self, prompt, is_solution=True):
        return prompt.encode()

    def sample(self, orders):
        self.rounds.append(orders)
        letters = [order.prompt_ids.decode().split("/")[1][: order.n] for order in orders]
        return [
            [Sample(order.prompt_ids, [0] * 10, c, c == "C", [-1.0] * 10) for c in its]
            for order, its in zip(orders, letters, strict=True)
        ]

    def score(self, problems, samples, logged):
        def scored(sample):
            correct = {"R": True, "N": None}.get(sample.text, False)
            return Completion(sample, correct, None if correct is None else float(correct))

        self.logged.append(logged)
        return [Group(problem, tuple(map(scored, its))) for problem, its in zip(problems, samples, strict=True)]


class Bench:
    """One method, over as many rollouts as are asked of it. `script` gives each question's rewrite."""

    def __init__(self, script=MIXED, **options):
        self.script, self.policy, self.count = script, Policy(), 0
        self.args = CLPOConfig(**settings("unused", **options))
        rewrites = self.args.method in ("clpo", "rewrite_first")
        self.method = self.args._new_method(rewrite_func=rewrites and self.rewrite)

    def rewrite(self, questions):
        return [self.script[question] for question in questions]

    def roll(self, questions=None, further=()):
        problems, further = ([{"prompt": q} for q in its] for its in (questions or self.script, further))
        self.count += 1
        driver, state = Driver(self.policy, self.policy, None, self.args), SimpleNamespace(global_step=self.count)
        return driver.roll_out(self.method, problems, state, str(self.count), further)

    def metrics(self, rollout):
        return rollout_metrics(rollout, self.method.needs(self.args), self.args)


def roll(script=MIXED, **options):
    return Bench(script, **options).roll()
