"""Open a model, or an adapter on its base, by one rule for checking, training and evaluation: whole, or not at all."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import shorten
from typing import Any

import torch
import transformers
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, ProcessorMixin
from transformers.utils import cached_file

from clpo_trl._compat.members import outside_zero3
from clpo_trl._errors import InputError

# PEFT stores no base that an initialisation has changed, and runs that again. These would then give another base.
_UNREPEATABLE = ("pissa_niter", "corda", "astra", "lora_ga")


@dataclass(frozen=True)
class Source:
    """A folder or a Hub id."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False

    def file(self, name: str) -> str | None:
        with suppress(OSError, ValueError):  # loading names what is wrong with the source itself
            return str(cached_file(self.name, name, revision=self.revision))
        return None

    @cached_property
    def adapter(self) -> Any:
        """Its PEFT config, if it is an adapter."""
        return self.file("adapter_config.json") and PeftConfig.from_pretrained(self.name, revision=self.revision)

    @cached_property
    def base(self) -> "Source":
        its = self.adapter
        return replace(self, name=its.base_model_name_or_path or "", revision=its.revision) if its else self

    def tokenizer(self, **options: Any) -> Any:
        """Also for a model that reads images, since all problems are text. An adapter may have none of its own."""
        holder = self if self.file("tokenizer_config.json") or self.file("tokenizer.json") else self.base
        tokenizer = holder._read(AutoTokenizer.from_pretrained, **options)
        if tokenizer.chat_template is None and holder.file("chat_template.json"):  # which only a processor reads
            tokenizer.chat_template = holder._read(ProcessorMixin.get_processor_dict)[0]["chat_template"]
        return tokenizer

    def config(self) -> Any:
        return self.base._read(AutoConfig.from_pretrained)

    def model_class(self) -> Any:
        """The one that the checkpoint names, as in TRL. But an adapter may be of only the text model inside that."""
        config = self.config()
        kind = getattr(transformers, (config.architectures or [""])[0], None)
        if not (kind and kind.can_generate()):
            wraps = "AutoModelForImageTextToText" in getattr(config, "auto_map", ())
            kind = AutoModelForImageTextToText if wraps else AutoModelForCausalLM
        try:
            if self.adapter:
                self.skeleton(kind)
        except InputError:
            with suppress(ValueError):
                self.skeleton(AutoModelForCausalLM)
                return AutoModelForCausalLM
            raise
        return kind

    def skeleton(self, kind: Any, **options: Any) -> Any:
        """The model without its weights."""
        with torch.device("meta"), outside_zero3():  # one process may be here alone
            if hasattr(kind, "from_config"):
                model = kind.from_config(self.config(), trust_remote_code=self.trust_remote_code)
            else:
                model = kind(self.config())
        return self.adapted(model, low_cpu_mem_usage=True, **options)

    def adapted(self, base: Any, **options: Any) -> Any:
        """`base`, with the adapter if this is one."""
        if str(start := getattr(self.adapter, "init_lora_weights", None)).startswith(_UNREPEATABLE):
            raise InputError(
                f"{self.name} was trained on a base that init_lora_weights={start} had changed, and that change cannot "
                "be repeated. Save it with PEFT's path_initial_model_for_weight_conversion, or merged."
            )
        options |= {"revision": self.revision, "torch_device": "cpu", "strict_adapter_check": "error"}
        try:
            return PeftModel.from_pretrained(base, self.name, **options) if self.adapter else base
        except (RuntimeError, ValueError, KeyError, SafetensorError) as error:
            cause = shorten(f"{error!r}", 400)
            raise InputError(f"The adapter {self.name} is damaged, or does not fit {self.base.name}: {cause}") from None

    def _read(self, read: Callable[..., Any], **options: Any) -> Any:
        return read(self.name, revision=self.revision, trust_remote_code=self.trust_remote_code, **options)


def load_whole(load: Callable[..., Any], name: str, **options: Any) -> Any:
    """`load` is a `from_pretrained`, which would fill the weights that it does not find at random."""
    model, report = load(name, **options | {"output_loading_info": True, "ignore_mismatched_sizes": True})
    if lacking := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        instead = f" It has {min(report['unexpected_keys'])}, which has no place." if report["unexpected_keys"] else ""
        raise InputError(
            f"{name} lacks {len(lacking)} of a {type(model).__name__}'s weights, or holds them in another shape, such "
            f"as {lacking[0]}. They would be random.{instead} Save the model again with save_pretrained."
        )
    return model
