"""How the models are loaded: onto which device, in which dtype and with which kernels."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from accelerate.utils import is_peft_model
from safetensors import safe_open
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file
from transformers.utils.hub import get_checkpoint_shard_files
from trl import GRPOTrainer

from clpo_trl._training.kernels import kernels_as_asked
from clpo_trl._training.precision import asks_for_16_bits, is_16_bits, keeping_precision, may_load_in_bf16, widen


@contextmanager
def loading_models(trainer: Any, model: Any, args: Any, peft_config: Any) -> Iterator[None]:
    """The block in which `GRPOTrainer.__init__` loads the policy, the reward models and the reference.

    It loads them by a copy of `model_init_kwargs`, so that the run's settings stay as the user gave them.
    """
    given = args.model_init_kwargs
    kwargs = dict(given or {})
    dtype = kwargs.get("dtype")

    def is_true(record: logging.LogRecord) -> bool:
        """TRL says that a model object ignores `model_init_kwargs`, but we apply these two to it."""
        return bool(kwargs.keys() - {"dtype", "use_kernels"}) or "`model_init_kwargs` will" not in record.getMessage()

    with ExitStack() as stack:
        stack.callback(setattr, args, "model_init_kwargs", given)
        if isinstance(model, str):
            if peft_config is None and not asks_for_16_bits(args, dtype) and "float32" not in str(dtype):
                kwargs.pop("dtype", None)  # TRL then loads the policy in fp32
        else:
            logger = logging.getLogger(GRPOTrainer.__module__)
            logger.addFilter(is_true)
            stack.callback(logger.removeFilter, is_true)
        args.model_init_kwargs = dict(kwargs)
        leave_placement_to_backend(args)
        stack.enter_context(keeping_precision(trainer, model, dtype))
        stack.enter_context(kernels_as_asked(trainer, model, kwargs))
        yield
    if is_peft_model(trainer.model):
        # At a resume and for the best checkpoint, PEFT would read the adapter onto the first GPU in every process.
        trainer.model.load_adapter = partial(trainer.model.load_adapter, torch_device="cpu")


def before_reference_loads(trainer: Any) -> None:
    """The accelerator now stands. The reference loads next, also for a model passed as an object."""
    kwargs = trainer.args.model_init_kwargs or {}
    widen(trainer, kwargs.get("dtype"))
    if not trainer.is_deepspeed_enabled:  # which casts both models itself
        kwargs.pop("dtype", None)  # TRL then gives the reference the policy's


def leave_placement_to_backend(args: Any) -> None:
    """Under FSDP, TRL would load with `device_map="auto"`, so that each process spread a model over all the GPUs."""
    if args.distributed_state.distributed_type != "NO":
        args.model_init_kwargs = {**(args.model_init_kwargs or {}), "device_map": None}


def launched_with_fsdp2(args: Any) -> bool:
    return os.environ.get("ACCELERATE_USE_FSDP") == "true" and os.environ.get("FSDP_VERSION") == "2" and not args.fsdp


def loads_in_bf16(model: str, args: Any, lora: bool) -> bool:
    """Whether this launch can load in bf16 what is to be trained in fp32, which halves the host's peak memory."""
    kwargs = args.model_init_kwargs
    plain = not kwargs.keys() & {"quantization_config", "variant", "use_safetensors", "gguf_file"}
    wanted = not is_16_bits(kwargs.get("dtype")) and may_load_in_bf16(args, lora)
    return launched_with_fsdp2(args) and plain and wanted and _stored_dtypes(model, kwargs) == {"BF16"}


def _stored_dtypes(model: str, kwargs: dict[str, Any]) -> set[str]:
    """From the weight files themselves, since config.json may name another dtype."""
    source = {key: kwargs[key] for key in ("revision", "token", "cache_dir", "subfolder") if key in kwargs}
    try:
        files = [cached_file(model, SAFE_WEIGHTS_NAME, **source)]
    except OSError:
        try:
            index = cached_file(model, SAFE_WEIGHTS_INDEX_NAME, **source)
            files = get_checkpoint_shard_files(model, index, **source)[0]
        except OSError:  # another format, or a fault that loading will name
            return set()
    dtypes = set()
    for path in files:
        with safe_open(path, "pt") as tensors:
            dtypes |= {tensors.get_slice(name).get_dtype() for name in tensors.keys()}  # noqa: SIM118
    return dtypes
