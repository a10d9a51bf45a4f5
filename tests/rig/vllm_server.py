"""A real vLLM server on the loopback address."""

from contextlib import contextmanager

from tests.rig import free_port, serving


@contextmanager
def vllm_server(model, log, max_length, lora_rank=None, dtype="float16", candidates=False):
    """Yields its port at once: TRL's client waits for the server to answer. Only with LoRA is it in `dtype`."""
    port = free_port()
    command = ["vllm.entrypoints.cli.main", "serve", model, "--host", "127.0.0.1", "--port", port]
    lora = ["--enable-lora", "--max-lora-rank", lora_rank] if lora_rank else []
    command += [*lora, "--dtype", dtype if lora else "float32", "--max-model-len", max_length, "--enforce-eager"]
    command += ["--weight-transfer-config", '{"backend":"nccl"}', "--logprobs-mode", "processed_logprobs"]
    command += ["--return-sampling-mask", "--enable-scale-out"] if candidates else []
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"} if lora else {}
    env |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_WORKER_MULTIPROC_METHOD": "fork"}
    with serving(command, log, VLLM_SERVER_DEV_MODE="1", **env):
        yield port
