#!/usr/bin/env bash
# install.sh PYTHON: add the makers' vLLM wheel, without its CUDA dependencies, DeepSpeed and bitsandbytes to a CPU environment.
# The versions are exact, because the shims patch internals.
set -euo pipefail
python=$1
requirements=$(mktemp)
trap 'rm -f "$requirements"' EXIT

"$python" -m pip install --quiet --no-compile --no-deps vllm==0.35.0
"$python" - > "$requirements" <<'PY'
import re
from importlib.metadata import requires, version

gpu = r"torch|PyNv|flashinfer|tilelang|nvidia|nvtx|fastsafe|instantt|quack|tokenspeed|humming"
print("\n".join(r for r in requires("vllm") if "extra ==" not in r and not re.match(gpu, r)))
print(f"torch=={version('torch')}")
PY
"$python" -m pip install --quiet --no-compile --no-warn-conflicts -r "$requirements" setuptools wheel ninja
"$python" -m pip install --quiet --no-compile --no-deps bitsandbytes
DS_ACCELERATOR=cpu "$python" -m pip install --quiet --no-compile --no-warn-conflicts --no-build-isolation deepspeed==0.20.3
