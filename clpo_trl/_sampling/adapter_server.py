"""Give a vLLM server an adapter, or say how to start one that can take it. Only the first process calls these."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trl.generation.vllm_client import VLLMClient

from clpo_trl._errors import InputError
from clpo_trl._sampling.lora_support import largest_rank, lora_slot

NAME = "clpo-policy"
"""Of the adapter on the server. Each one that is sent replaces the last."""


def connect(args: Any) -> Any:
    address = {"base_url": args.vllm_server_base_url, "host": args.vllm_server_host}
    return VLLMClient(**address, server_port=args.vllm_server_port, connection_timeout=args.vllm_server_timeout)


def takes_unmerged(client: Any, config: Mapping[str, Any], obstacle: str | None) -> bool:
    """False for a float32 server, which loses nothing by a merge. One that would lose some of the adapter raises."""
    server = client.get_server_info()
    dtype, lora = str(server["model_config"]["dtype"]).removeprefix("torch."), server["lora_config"]
    if dtype == "float32":
        return False
    if obstacle:
        raise InputError(
            f"{obstacle} A merge into the vLLM server's {dtype} weights would round most of the adapter away. Start "
            "the server with --dtype float32 and without --enable-lora, or train plain LoRA."
        )
    if lora is None:
        fault = f"takes no adapter, and a merge into its {dtype} weights would round most of this one away"
    elif lora["max_lora_rank"] < largest_rank(config):
        fault = f"takes adapters up to rank {lora['max_lora_rank']}, and this one has rank {largest_rank(config)}"
    elif lora["target_modules"] is not None:
        fault = "was started with --lora-target-modules, and would skip the adapter's other layers"
    elif not _loads_at_run_time(client):
        fault = "takes no adapter once it has started"
    else:
        return True
    raise InputError(f"The vLLM server {fault}. {_how_to_start(config)}")


def load_adapter(client: Any, write: Callable[[str], None], output_dir: Path, config: Mapping[str, Any]) -> None:
    """A server reads an adapter only from a folder. Of the run's folders, `output_dir` is the one that it may share."""
    parent = output_dir.absolute() / ".adapter_for_vllm"
    parent.mkdir(parents=True, exist_ok=True)
    try:
        write(folder := tempfile.mkdtemp(dir=parent))  # a new path, since the prefix cache goes by it
        request = {"lora_name": NAME, "lora_path": folder, "load_inplace": True}
        response = client.session.post(f"{client.base_url}/v1/load_lora_adapter", json=request)
    finally:
        shutil.rmtree(parent, ignore_errors=True)  # with whatever a killed run left
    if not response.ok:
        raise InputError(f"The vLLM server did not load the adapter: {response.text} {_how_to_start(config)}")
    client.model = NAME


def _loads_at_run_time(client: Any) -> bool:
    """The route takes only POST, and so answers 405 where it exists."""
    return bool(client.session.get(f"{client.base_url}/v1/load_lora_adapter").status_code != 404)


def _how_to_start(config: Mapping[str, Any]) -> str:
    return (
        f"Start it with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora --max-lora-rank {lora_slot(config)}, as "
        "this user and where it finds output_dir at the same path. Or start it with --dtype float32, which is slower."
    )
