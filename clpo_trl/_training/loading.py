"""How the models are loaded: onto which device, in which dtype, and with which kernels and heads."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from types import MethodType
from typing import Any

import transformers
from accelerate import Accelerator
from accelerate.utils import is_peft_model, patch_environment
from safetensors import safe_open
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file
from transformers.utils.hub import get_checkpoint_shard_files
from trl import GRPOTrainer
from trl.trainer.utils import add_fused_lm_head, create_model_from_path

from clpo_trl._compat.loading import keep_starting_adapter, loading_with
from clpo_trl._config import CLPOConfig
from clpo_trl._errors import InputError
from clpo_trl._runs.source import Source, load_whole
from clpo_trl._training.kernels import switch_kernels
from clpo_trl._training.precision import asks_for_16_bits, is_16_bits, keeping_precision, may_load_in_bf16, widen


@contextmanager
def loading_models(trainer: GRPOTrainer, model: Any, source: Source, args: CLPOConfig, adapter: Any) -> Iterator[None]:
    """The block in which `GRPOTrainer.__init__` loads the policy, the reward models and the reference.

    It loads them by a copy of `model_init_kwargs`, so that the run's settings stay as the user gave them.
    """
    sharded = args.fsdp or launched_with_fsdp2(args) or is_deepspeed_zero3_enabled()
    if sharded and getattr(adapter, "trainable_token_indices", None):
        config = source.config() if isinstance(model, str) else model.config
        if getattr(config, "tie_word_embeddings", False):
            raise InputError("FSDP and ZeRO-3 cannot shard trainable_token_indices on tied embeddings. Use DDP.")
    given = args.model_init_kwargs
    kwargs = dict(given or {})
    dtype, kernels = kwargs.get("dtype"), bool(kwargs.get("use_kernels", kwargs.get("kernel_config")))

    def load(name: str, **options: Any) -> Any:
        """The policy or the reference, in the same class."""
        kind = source.model_class() if isinstance(model, str) else getattr(transformers, type(model).__name__, None)
        options |= {"architecture": kind, "revision": source.base.revision}
        loaded = load_whole(create_model_from_path, source.base.name, **options)
        # ZeRO-3 cannot gather mixed dtypes.
        return source.adapted(loaded, is_trainable=True, autocast_adapter_dtype=not is_deepspeed_zero3_enabled())

    def is_true(record: logging.LogRecord) -> bool:
        """TRL says that a model object ignores `model_init_kwargs`, but we apply these two to it."""
        return bool(kwargs.keys() - {"dtype", "use_kernels"}) or "`model_init_kwargs` will" not in record.getMessage()

    with ExitStack() as stack:
        stack.callback(setattr, args, "model_init_kwargs", given)
        if isinstance(model, str):
            if adapter is None and not asks_for_16_bits(args, dtype) and "float32" not in str(dtype):
                kwargs.pop("dtype", None)  # TRL then loads the policy in fp32
        else:
            logger = logging.getLogger(GRPOTrainer.__module__)
            logger.addFilter(is_true)
            stack.callback(logger.removeFilter, is_true)
        args.model_init_kwargs = dict(kwargs)
        if args.distributed_state.distributed_type != "NO":
            # Under FSDP, TRL would load with `device_map="auto"`, so that each process spread a model over all GPUs.
            args.model_init_kwargs["device_map"] = None
        stack.enter_context(keeping_precision(trainer, model, dtype))
        switch_kernels(model, kernels)
        if not kernels:
            stack.enter_context(patch_environment(USE_HUB_KERNELS="0"))
        stack.enter_context(loading_with(load))
        yield
    for function in () if kernels else trainer.reward_funcs:  # which may have been given as objects
        switch_kernels(function, False)
    for layer in trainer.model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            # Or at the first sample, bitsandbytes would repack its 4 bits for a kernel that passes no gradient on.
            layer.support_avx512bf16_for_cpu = False
    if is_peft_model(trainer.model):
        if args.beta:
            keep_starting_adapter(trainer.model)
        # At a resume and for the best checkpoint, PEFT would read the adapter onto the first GPU in every process.
        trainer.model.load_adapter = partial(trainer.model.load_adapter, torch_device="cpu")


def expect_unused_parts(policy: Any, args: CLPOConfig) -> None:
    """Text gives no gradient to the parts around a text model. Reentrant checkpointing fails if DDP looks for such."""
    reentrant = (args.activation_checkpointing_kwargs or {}).get("use_reentrant")
    is_wrapper = policy.config.get_text_config() is not policy.config
    if args.ddp_find_unused_parameters is None and is_wrapper and not reentrant:
        args.ddp_find_unused_parameters = True


def before_reference_loads(policy: Any, args: CLPOConfig, accelerator: Accelerator) -> None:
    """The accelerator now stands. The reference loads next, also for a model passed as an object."""
    kwargs = args.model_init_kwargs or {}
    widen(policy, args, accelerator, kwargs.get("dtype"))
    if not accelerator.state.deepspeed_plugin:  # which casts both models itself
        kwargs.pop("dtype", None)  # TRL then gives the reference the policy's


def add_rewriter_head(policy: Any, temperature: float, in_fp32: bool) -> None:
    """A second head on the same weights, for `rewriting=True`, since TRL's has the run's temperature built in."""
    model = policy.get_base_model() if is_peft_model(policy) else policy
    solving_forward = model.forward
    add_fused_lm_head(model, temperature, in_fp32)
    rewriting_forward = model.forward

    @wraps(type(model).forward)  # `generate` reads the signature
    def forward(self: Any, *inputs: Any, rewriting: bool = False, **options: Any) -> Any:
        return (rewriting_forward if rewriting else solving_forward).__func__(self, *inputs, **options)

    model.forward = MethodType(forward, model)


def launched_with_fsdp2(args: CLPOConfig) -> bool:
    return os.environ.get("ACCELERATE_USE_FSDP") == "true" and os.environ.get("FSDP_VERSION") == "2" and not args.fsdp


def loads_in_bf16(model: str, args: CLPOConfig, lora: bool) -> bool:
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
