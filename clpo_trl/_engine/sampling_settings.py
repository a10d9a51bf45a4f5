"""Keep a model's `generation_config.json` out of the run's sampling. The model's own copy stays as it is."""

from typing import Any

from transformers import GenerationConfig


class _CompleteConfig(GenerationConfig):
    """Takes no sampling defaults from the model.

    `generate` fills each unset field from the model's config, and many have no neutral value to be set to instead.
    """

    def update(self, defaults_only: bool = False, allow_custom_entries: bool = False, **kwargs: Any) -> Any:
        if defaults_only and allow_custom_entries:  # the model's defaults, not transformers' own
            # A run with no max_completion_length has no other limit.
            kwargs = {name: kwargs.get(name) for name in ("max_length", "max_new_tokens")}
        return super().update(defaults_only=defaults_only, allow_custom_entries=allow_custom_entries, **kwargs)


def ignore_model_defaults(trainer: Any) -> None:
    """A colocated engine needs nothing: it reads the model's defaults only for a call that brings no settings."""
    if not trainer.use_vllm:
        trainer.generation_config = _CompleteConfig(**vars(trainer.generation_config))
    elif trainer.vllm_mode == "server":
        # A server takes these from the model if a request leaves them out. TRL always sends the others.
        engine = trainer.vllm_generation
        stated = {"presence_penalty": 0.0, "frequency_penalty": 0.0}
        engine.generation_kwargs = stated | engine.generation_kwargs
