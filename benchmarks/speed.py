"""How fast the trainer is, as ratios within one run. docs/benchmarks.md explains each.

python -m benchmarks.speed --data FOLDER             # FOLDER holds traces/ and easy/
python -m benchmarks.speed --parts modelled looping  # keeps the stored results of the others
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import generation, grading, markdown, modelled, passes

ROOT = Path(__file__).resolve().parents[1]
TRACE = "traces/qwen3-8b_competitions.jsonl"
TARGETS = {"clpo_modelled": 0.92, "fast_modelled": 0.5, "fast_decoding_steps": 0.6, "generation_over_trl": 0.6}
TARGETS |= {work.key: work.target for work in passes.WORKS}


def decoding_steps(trace: Path) -> Any:
    """vLLM has an environment of its own."""
    command = [str(ROOT / ".venv-rig/bin/python"), "-m", "benchmarks.decoding_steps", str(trace.resolve())]
    return json.loads(subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1])


PARTS = {
    "modelled": lambda model, args: modelled.measure(model, args.data / TRACE),
    "mixed_groups": lambda model, args: modelled.mixed_groups(model, args.data / TRACE),
    "decoding_steps": lambda model, args: decoding_steps(args.data / TRACE),
    "generation": lambda model, args: generation.measure(args.data / "easy"),
    "looping": lambda model, args: grading.measure_loops(),
    "passes": lambda model, args: passes.measure(model, args.repeats),
}


def ratios(parts: dict[str, Any]) -> dict[str, float]:
    found = {key: its[key] for its in parts.values() for key in TARGETS if isinstance(its.get(key), float)}
    found |= {key: its["ratio"] for key, its in parts.get("passes", {}).items() if key in TARGETS}
    if seconds := parts.get("modelled"):
        found |= {f"{name}_modelled": seconds[name]["all"] / seconds["before"]["all"] for name in ("clpo", "fast")}
    return {key: found[key] for key in TARGETS if key in found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks" / "results" / "speed.json")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=5, help="Of the passes.")
    args = parser.parse_args()
    if set(args.parts) - {"passes", "looping"} and not (args.data / TRACE).exists():
        parser.error(f"{args.data / TRACE} is missing. Name its folder in --data, or run --parts passes looping.")
    stored = json.loads(args.output.read_text())["parts"] if args.output.exists() else {}
    parts = {name: its for name, its in stored.items() if name not in args.parts}
    passes.quiet()
    with tempfile.TemporaryDirectory() as model:
        passes.save_model(model)
        for name in args.parts:
            parts[name] = PARTS[name](model, args)
            text = json.dumps({"version": 1, "ratios": ratios(parts), "parts": dict(sorted(parts.items()))})
            args.output.write_text(
                json.dumps(json.loads(text, parse_float=lambda x: round(float(x), 3)), indent=1) + "\n"
            )
    rows = [[f"`{key}`", f"{ratio:.2f}", str(TARGETS[key])] for key, ratio in ratios(parts).items()]
    print(markdown.table(["Key", "Ratio", "Target"], rows))


if __name__ == "__main__":
    main()
