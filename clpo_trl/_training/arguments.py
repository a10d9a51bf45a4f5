"""Check the trainer's arguments before any model loads."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from accelerate.utils import is_peft_model
from datasets import Dataset, IterableDataset
from transformers.integrations.fsdp import is_fsdp_enabled
from trl.trainer.utils import get_config_model_id

from clpo_trl._config import CLPOConfig
from clpo_trl._data.copies import find_copies, is_copy_of, is_meant, wording_of
from clpo_trl._errors import InputError
from clpo_trl._grading import math_reward, self_check
from clpo_trl._processes.ranks import warn_on_main
from clpo_trl.methods import Needs


def refuse_unsupported(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value:
            raise InputError(
                f"CLPOTrainer does not support `{name}`: it rewrites and regroups single-turn text problems. "
                f"Remove `{name}`, or use GRPOTrainer."
            )


def check_dataset(dataset: Any, args: CLPOConfig, needs: Needs, reward_funcs: Sequence[Any]) -> None:
    if dataset is None:
        raise InputError("CLPOTrainer needs a train_dataset.")
    if isinstance(dataset, dict):
        raise InputError(f"train_dataset holds the splits {list(dataset)}. Pass one of them.")
    if args.max_refills and not isinstance(dataset, Dataset):
        raise InputError("max_refills draws problems at random, so train_dataset must be a Dataset, not a stream.")
    rows = list(islice(dataset, args._problems_per_rollout))
    if len(rows) < args._problems_per_rollout:
        raise InputError(
            f"train_dataset has {len(rows)} problems, but one rollout takes {args._problems_per_rollout} "
            "(generation_batch_size / num_generations). Add problems, or lower generation_batch_size."
        )
    _check_columns("train_dataset", rows[0], reward_funcs)
    require_columns(needs, args, dataset if isinstance(dataset, Dataset) else rows)
    if _uses_math_reward(reward_funcs):
        self_check()


def require_columns(needs: Needs, args: CLPOConfig, rows: Any) -> None:
    """Those that the method reads. A trace must be text."""
    for name in needs.columns:
        cells = rows[name] if isinstance(rows, Dataset) and name in rows[0] else (row.get(name) for row in rows)
        kinds = {type(cell) for cell in cells if cell is not None and cell != ""}
        if not kinds or (name == "trace" and kinds != {str}):
            what = ", with an expert's solution as text" * (name == "trace")
            raise InputError(f"method={args.to_dict()['method']} needs a `{name}` column in train_dataset{what}.")


def check_validation(dataset: Any, args: CLPOConfig, reward_funcs: Sequence[Any]) -> None:
    metric = (args.metric_for_best_model or "").removeprefix("eval_")
    if isinstance(dataset, dict) and dataset and metric.startswith("pass@"):
        raise InputError(
            f"eval_dataset holds several data sets, so metric_for_best_model must name one, as in "
            f"'{next(iter(dataset))}_{metric}'."
        )
    if dataset is None:
        if args.eval_strategy != "no" or args.eval_on_start:
            raise InputError("eval_strategy and eval_on_start need an eval_dataset.")
        return
    for key, part in dataset.items() if isinstance(dataset, dict) else [(None, dataset)]:
        name = "eval_dataset" if key is None else f"eval_dataset[{key!r}]"
        if (row := next(iter(part), None)) is not None:
            _check_columns(name, row, reward_funcs)
        elif args.eval_strategy != "no" or args.eval_on_start:
            raise InputError(f"{name} is empty.")


def without_validation_copies(train: Any, validation: Any, args: CLPOConfig) -> Any:
    """`train` without the problems that the run validates on."""
    if validation is None or not args.drop_validation_copies:
        return train
    parts = validation.values() if isinstance(validation, dict) else [validation]
    tests = [wording_of(row) for part in parts for row in part]
    if isinstance(train, IterableDataset):
        is_copy = is_copy_of(tests)
        return train.filter(lambda row: not is_copy(row))
    copies = {index for index, _ in find_copies(list(map(wording_of, train)), tests)}
    if not copies or is_meant(len(copies), len(train), args._keeps_best):
        return train
    found = f"{len(copies):,} of the {len(train):,} problems in train_dataset are copies of those in eval_dataset"
    if len(train) - len(copies) < args._problems_per_rollout:
        raise InputError(
            f"{found}, which leaves too few for a rollout. Validate on others, or set drop_validation_copies=False."
        )
    warn_on_main(f"{found}, and are left out of training.")
    return train.select([index for index in range(len(train)) if index not in copies])


def _check_columns(name: str, row: dict[str, Any], reward_funcs: Sequence[Any]) -> None:
    if "prompt" not in row:
        raise InputError(f"{name} needs a `prompt` column. It has {list(row)}.")
    refuse_unsupported(image="image" in row, images="images" in row)
    if "solution" not in row and _uses_math_reward(reward_funcs):
        raise InputError(f"math_reward reads the gold from a `solution` column. {name} has {list(row)}.")


def _uses_math_reward(reward_funcs: Sequence[Any]) -> bool:
    return any(getattr(function, "func", function) is math_reward for function in reward_funcs)


def check_reference(model: Any, args: CLPOConfig, peft_config: Any) -> None:
    """TRL loads the reference a second time, from the policy's own source."""
    if not args.beta or peft_config is not None or (not isinstance(model, str) and is_peft_model(model)):
        return
    if not isinstance(model, str) and not get_config_model_id(model.config):
        raise InputError(
            f"beta={args.beta} needs a reference model, which is loaded from the model's folder or Hub id, and this "
            "model has neither. Save it and pass the folder, or set beta=0."
        )
    if is_fsdp_enabled():  # true only with RAM-efficient loading
        raise InputError(
            "fsdp_cpu_ram_efficient_loading would leave the reference model without weights on all processes but "
            "the first. Set it to false in the accelerate config."
        )
