"""The options that say where the problems are, and how they are put to the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clpo_trl._options import option
from clpo_trl._prompts import DEFAULT_INSTRUCTION

FORMS = ("from_0", "from_1", "text", "any", "all", "ordered")


class _Unset(int):
    """A default that can be told from the same number given by the user."""


@dataclass
class DataOptions:
    dataset_name: str | None = option(None, "A Hub id, a folder, or a Parquet, JSONL, JSON, CSV or TSV file.")
    dataset_config: str | None = option(None, "The configuration of a data set, or the subfolder of a folder.")
    dataset_train_split: str = option("train", "The split to train on, or all.")
    dataset_encoding: str = option("utf-8", "The encoding of text files that have no byte-order mark, such as cp1252.")
    problem_column: str | None = option(None, "The columns that make up the problem, as in passage,question,options.")
    solution_column: str | None = option(None, "The column with the gold answer, as in reward_model.ground_truth.")
    solution_form: str | None = option(None, "How to read a number beside options, or a list.", choices=FORMS)
    trace_column: str | None = option(None, "The column with an expert's solution, by default `trace`.")
    instruction: str = option(DEFAULT_INSTRUCTION, "Put after each problem, following a blank line. '' for none.")
    system_prompt: str | None = option(None, "A system message for every prompt.")
    max_prompt_length: int = option(
        _Unset(2048), "Problems whose prompt has more tokens are dropped. Rows taken as they are have no default limit."
    )
    dataset_as_is: bool | None = option(
        None,
        "Train on each row's own `prompt` and columns, with no cleaning. By default, if the rows have a `prompt`, "
        "math_reward is not used, and no option asks for another prompt or gold.",
    )

    # As `trl grpo` takes them.
    datasets: list[Any] = option([], "A mixture, in place of dataset_name. Each part is a path, or TRL's mapping.")
    test_split_size: float | None = option(None, "The share of a mixture that becomes its test split.")
    dataset_test_split: str = option("test", "The split to validate on, with eval_strategy and no validation_size.")
    dataset_streaming: bool = option(False, "Read only as much of dataset_name as max_steps needs.")
    streaming: bool = option(False, "Read only as much of a mixture as max_steps needs.")

    @property
    def streamed(self) -> bool:
        return self.streaming if self.datasets else self.dataset_streaming

    @property
    def rebuilding(self) -> list[str]:
        """Those of the options that are set, and that say how to build a prompt or a gold."""
        names = ("problem_column", "solution_column", "solution_form", "instruction", "system_prompt")
        return [name for name in names if getattr(self, name) != getattr(DataOptions, name)]

    def prompt_limit(self, as_is: bool) -> int | None:
        return None if as_is and isinstance(self.max_prompt_length, _Unset) else int(self.max_prompt_length)


@dataclass(frozen=True)
class Needs:
    """What the run's functions ask of the rows."""

    check_gold: Callable[[str], None] | None = lambda gold: None
    """Raises `NoGold`. None if a row may do without a gold, as for a user's own reward."""
    own: bool = False  # Some function is the user's own, and so may read any column.
    verifier: bool = True
    in_dollars: bool = False
    """TRL's rewards read a gold only between dollars or in a box. A `solution` that is taken as it is stays."""
    parameters: frozenset[str] = frozenset()  # of the reward functions

    @property
    def letter_and_value(self) -> bool:
        return self.verifier and not self.in_dollars
