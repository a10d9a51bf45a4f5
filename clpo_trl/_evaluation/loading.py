"""Load the model that an evaluation scores."""

import sys
from typing import Any

from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, GenerationConfig
from transformers.utils.logging import disable_progress_bar

from clpo_trl._errors import InputError
from clpo_trl._evaluation.options import EngineOptions
from clpo_trl._runs.models import ModelFiles


def load_model(files: ModelFiles, options: EngineOptions, device: str) -> Any:
    if not sys.stderr.isatty():
        disable_progress_bar()  # In a log file the bar becomes hundreds of lines.
    try:
        model = AutoModelForCausalLM.from_pretrained(
            files.weights,
            dtype=options.dtype,
            device_map=device,
            trust_remote_code=options.trust_remote_code,
            use_kernels=False,  # which a GPU would fetch from the Hub
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"The model in {files.weights} cannot be loaded: {error}") from None
    # A model's own defaults, such as a repetition penalty, would be settings that nobody asked for or recorded.
    model.generation_config = GenerationConfig()
    if files.adapter:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, str(files.adapter), torch_device=device)
    return model.eval()
