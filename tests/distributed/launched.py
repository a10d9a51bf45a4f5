"""What the processes of a launch run: `-m tests.distributed.launched MODEL OUT SCENARIO...`.

Starting processes is slow, so one launch trains several scenarios in turn. Each rank leaves `OUT/<name>-<rank>.pt`.
"""

import os
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainerCallback

from tests.families import WRAPPERS, family
from tests.rig import dist_cpu_shim
from tests.scripted import MIXED, move_off_reference, scripted_trainer, verdict

EASY = {f"e{i}/RRRR": None for i in range(6)}
LORA = {"r": 4, "target_modules": "all-linear"}
# Six problems of four completions divide over 1, 2, 3 and 8 ranks; with 8, three rows each, groups lie across ranks.
SIX = dict(list(MIXED.items())[:6])
SCENARIOS = {
    "full": (SIX | {f"x{question}": rewrite and f"x{rewrite}" for question, rewrite in list(MIXED.items())[2:]}, {}),
    "lora": (SIX, {"lora": True}),
    "wrapper": (SIX, {"beta": 0.0, "activation_checkpointing": True}),
    "two_updates": (
        SIX | {f"y{question}": rewrite and f"y{rewrite}" for question, rewrite in SIX.items()},
        {"problems": 12, "updates": 2},
    ),
    "no_rewrite": (dict(list(EASY.items())[:4]) | {"p/RRRW": None, "q/WRRR": None}, {}),
    "one_rewrite_one_kept_group": ({"u/WWWW": "ru/RWWR"} | dict(list(EASY.items())[:5]), {}),
    # Five of the first six problems are easy, and the refill, of three problems, does not divide over the ranks.
    "refill": (
        {"u/WWWW": "ru/RWWR"} | dict(list(EASY.items())[:5]) | dict(list(SIX.items())[:3]),
        {"max_refills": 2},
    ),
    "carry_back": (SIX, {"carry_back": True}),
    "nothing_kept": (EASY, {}),
    "kl_scale_zero": (SIX, {"hard_kl_scale": 0.0}),
    "skipped_updates": (
        SIX | EASY | {f"n{q}": r for q, r in SIX.items()} | {f"z{q}": r for q, r in SIX.items()},
        {"adam": True},
    ),
}


def start_model(folder, lora):
    model = AutoModelForCausalLM.from_pretrained(folder)
    torch.manual_seed(0)
    return move_off_reference(get_peft_model(model, LoraConfig(**LORA)) if lora else model)


def whole_weights(trainer):
    """The trained weights, gathered from the shards."""
    parameters = {
        n: p for n, p in trainer.accelerator.unwrap_model(trainer.model).named_parameters() if p.requires_grad
    }
    if trainer.is_deepspeed_enabled:
        from deepspeed.utils import safe_get_full_fp32_param

        return {name: safe_get_full_fp32_param(p).detach().clone() for name, p in parameters.items()}
    return {n: (p.full_tensor() if hasattr(p, "full_tensor") else p).detach().clone() for n, p in parameters.items()}


class AfterEachStep(TrainerCallback):
    def __init__(self, trainer):
        self.trainer, self.weights, self.schedule = trainer, [], []

    def on_step_end(self, args, state, control, lr_scheduler=None, **kwargs):
        self.weights.append(whole_weights(self.trainer))
        self.schedule.append(lr_scheduler.last_epoch)


def model_of(name, folder):
    """A wrapper has parts that get no gradient, and FSDP2 gives its head a unit of its own."""
    if name != "wrapper":
        return start_model(folder, "lora" in SCENARIOS[name][1])
    model, _ = family(WRAPPERS[1])
    model.config.name_or_path = folder  # for its tokenizer
    return model


def train(name, model, out):
    script, options = SCENARIOS[name]
    options = dict(options)
    options.pop("lora", None)
    adam = options.pop("adam", False)
    problems, updates = options.pop("problems", 6), options.pop("updates", 1)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if adam:
        options |= {"optim": "adamw_torch", "learning_rate": 1e-3, "weight_decay": 0.1, "lr_scheduler_type": "linear"}
    trainer = scripted_trainer(
        model,
        out / name,
        script,
        problems=problems,
        per_device_train_batch_size=1 if ranks == 8 else 2,
        gradient_accumulation_steps=4 * problems // updates // ranks // (1 if ranks == 8 else 2),
        max_steps=len(script) // problems * updates,
        **options,
    )
    after, rows = AfterEachStep(trainer), []
    trainer.add_callback(after)
    compute_loss = trainer.compute_loss

    def watched(model, batch, **kwargs):
        for ids, labels, mask in zip(batch.inputs["input_ids"], batch.inputs["shift_labels"], batch.mask, strict=True):
            if mask.any():
                prompt = ids[: mask.nonzero()[0] + 1]
                rows.append(trainer._tokenizer.decode([*prompt, *labels[mask]], skip_special_tokens=True))
        poisoned = adam and trainer.state.global_step == 2 and rank == ranks - 1
        return compute_loss(model, batch) * (float("nan") if poisoned else 1.0)

    trainer.compute_loss = watched
    trainer.train()
    state = trainer.accelerator.state
    backend = state.distributed_type.value
    if trainer.is_fsdp_enabled:
        sharded = any(type(parameter).__name__ == "DTensor" for parameter in trainer.model.parameters())
        backend = f"fsdp{state.fsdp_plugin.fsdp_version}" if sharded else "unsharded"
    elif trainer.is_deepspeed_enabled:
        backend = f"zero{trainer.model_wrapped.zero_optimization_stage()}"
    elif isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel):
        backend = "ddp"
    result = {"backend": backend, "processes": state.num_processes, "rows": rows, "log": trainer.state.log_history}
    torch.save(result | {"weights": after.weights, "schedule": after.schedule}, out / f"{name}-{rank}.pt")


def fail_on_last_rank(what, model_folder, out):
    """Each rank notes how `train()` ended for it, before the launcher can stop it."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    def raising(function):
        def call(**kwargs):
            if rank == ranks - 1:
                raise ZeroDivisionError("the user's own bug")
            return function(**kwargs)

        return call

    functions = {
        "reward_funcs": verdict,
        "rewrite_func": lambda questions, **kwargs: [SIX[question] for question in questions],
        "rewrite_checks": lambda **kwargs: True,
    }
    functions[what] = raising(functions[what])
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 24 // ranks}
    try:
        scripted_trainer(model_folder, out / what, SIX, trainer=functions, **sizes).train()
    except Exception as error:
        (out / f"{what}-{rank}.txt").write_text(repr(error))
        torch.distributed.barrier()
        return error


def main():
    dist_cpu_shim.apply()
    model_folder, out, *names = sys.argv[1:]
    # All at once: after the first ZeRO-3 config, a model would be loaded in shards.
    models = {name: model_of(name, model_folder) for name in names if name in SCENARIOS}
    failure = None
    for name in names:
        if name in SCENARIOS:
            train(name, models[name], Path(out))
        else:
            failure = fail_on_last_rank(name, model_folder, Path(out))
    if failure:
        raise failure


if __name__ == "__main__":
    main()
