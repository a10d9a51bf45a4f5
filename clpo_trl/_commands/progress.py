"""One bar, one line for each rollout, and a closing summary."""

import math
import sys
import textwrap
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback

from clpo_trl._config import CLPOConfig
from clpo_trl._runs.log import read_records
from clpo_trl._text import printable
from clpo_trl.methods._rewriting.records import ACCEPTED

SHOWN_REWRITES = 4


class Progress(TrainerCallback):
    def on_train_begin(self, args: CLPOConfig, state: Any, control: Any, **kwargs: Any) -> None:
        steps = args._steps_per_rollout
        # In a log file a bar is only noise, and `disable=None` leaves it out there.
        hidden = True if args.disable_tqdm or not state.is_world_process_zero else None
        total, done = -(-state.max_steps // steps), state.global_step // steps
        layout = "{l_bar}{bar}| {n}/{total} [{elapsed}]"
        self._bar = tqdm(total=total, initial=done, disable=hidden, dynamic_ncols=True, bar_format=layout)
        self._total, self._time = total, TimeLeft(args, state)

    def on_record(self, record: dict[str, Any]) -> None:
        self._time.note(record)
        if record["type"] == "rollout":
            self._bar.update()
            line = _rollout_line(record["metrics"], self._time.seconds(record))
            tqdm.write(f"rollout {record['rollout']}/{self._total}  {line}")
        elif record["type"] == "validation":
            scores = "  ".join(f"{name} {value:.1%}" for name, value in record["metrics"].items())
            name = "validation" + record["name"].removeprefix("eval").replace("_", " on ", 1)
            tqdm.write(f"{name} after rollout {record['rollout']}, {record['problems']} problems  {scores}")
        elif record["type"] == "end":
            self._bar.close()
        sys.stdout.flush()


class TimeLeft:
    """From the mean time of the rollouts so far, their saves included, and of the validations."""

    def __init__(self, args: CLPOConfig, state: Any) -> None:
        self._args, self._state = args, state
        self._last = time.monotonic()
        self._seconds: dict[str, dict[int, float]] = {"rollout": defaultdict(float), "validation": defaultdict(float)}
        self._tokens: list[float] = []

    def note(self, record: dict[str, Any]) -> None:
        start, self._last = self._last, time.monotonic()
        if record["type"] in self._seconds:
            self._seconds[record["type"]][record["step"]] += self._last - start
        if record["type"] == "rollout":
            self._tokens.append(_total(record["metrics"], "tokens/"))

    def seconds(self, rollout: dict[str, Any]) -> float:
        args, state, step = self._args, self._state, rollout["step"]
        end = state.max_steps
        if args.max_generated_tokens:
            rollouts = (args.max_generated_tokens - rollout["metrics"]["generated_tokens"]) / max(
                fmean(self._tokens), 1
            )
            end = min(end, step + max(math.ceil(rollouts), 0) * args._steps_per_rollout)
        intervals = {"steps": state.eval_steps, "epoch": state.max_steps / state.num_train_epochs}
        interval = intervals.get(args.eval_strategy.value)
        due = {
            "rollout": math.ceil((end - step) / args._steps_per_rollout),
            "validation": math.ceil(end / interval) - math.ceil(step / interval) + 1 if interval else 0,
        }
        return float(sum(due[kind] * fmean(times.values()) for kind, times in self._seconds.items() if times))


def _total(metrics: dict[str, float], prefix: str) -> float:
    return sum(value for name, value in metrics.items() if name.startswith(prefix))


def _rollout_line(metrics: dict[str, float], seconds_left: float) -> str:
    def shown(**layouts: str) -> str:
        return " ".join(layout.format(metrics[name]) for name, layout in layouts.items() if name in metrics)

    parts = [
        shown(reward="reward {:.3g}", accuracy="accuracy {:.0%}") or "nothing scored",
        shown(truncated="cut off {:.0%}", kl="KL {:.2g}", entropy="entropy {:.2f}"),
        " ".join(f"{level} {metrics[f'share/{level}']:.0%}" for level in ("hard", "medium", "easy")),
    ]
    if asked := metrics["rewrites/asked"]:
        parts.append(f"rewrites {metrics['rewrites/accepted']}/{asked} accepted")
    if again := metrics.get("resampled/asked"):
        parts.append(f"{again} sampled again")
    if given := metrics.get("prefixes/given"):
        parts.append(f"{given} given a prefix")
    if forced := metrics.get("forced/answers"):
        parts.append(f"forced answers {metrics['forced/right']}/{forced} right")
    if guests := metrics.get("guests/asked"):
        parts.append(f"guests {metrics['guests/trained']}/{guests} trained on")
    if metrics["refills"]:
        parts.append(f"refilled to {metrics['problems']} problems")
    trained = f"trained {metrics['batch/originals']} original + {metrics['batch/rewrites']} rewritten"
    parts.append(trained if metrics["updates/applied"] else "no update")
    if seconds_left:
        hours, minutes = divmod(round(seconds_left / 60), 60)
        parts.append(f"{hours} h {minutes} min left" if hours else f"{minutes or 'under 1'} min left")
    return " | ".join(
        [*filter(None, parts), f"{_total(metrics, 'tokens/'):,} tokens {_total(metrics, 'seconds/'):.0f} s"]
    )


def closing_summary(log: Path) -> str:
    totals: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    examples: dict[str, list[dict[str, Any]]] = {"trained": [], "other": []}
    for record in read_records(log):
        if record["type"] == "rollout":
            totals.update({name: value for name, value in record["metrics"].items() if value is not None})
            totals.update(rollouts=1, scored=int("accuracy" in record["metrics"]))
            for rewrite in record["rewrites"]:
                verdicts[rewrite["verdict"]] += 1
                kind = "trained" if rewrite["trained"] else "other"
                examples[kind] = [*examples[kind], rewrite][-SHOWN_REWRITES:]

    accuracy = totals["accuracy"] / max(totals["scored"], 1)
    lines = [
        f"{totals['rollouts']} rollouts made {totals['updates/applied']} updates, from {totals['batch/originals']} "
        f"original and {totals['batch/rewrites']} rewritten groups. "
        f"{accuracy:.0%} of the answers to originals were right."
    ]
    if max(accuracy, totals["rewrites/accuracy"] / max(totals["scored"], 1)) < 0.05:
        lines.append("The model solves almost nothing here, so it has little to learn from. Use easier problems.")
    if guests := totals.pop("guests/asked", 0):
        fates = [f"{n} {name.rpartition('/')[2]}" for name, n in totals.most_common() if n and "guests/" in name]
        lines.append(f"Of {guests} guests: {', '.join(fates)}.")
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        lines.append(f"Of {verdicts.total()} rewrites: {counts}. Some of the last:")
        trained = examples["trained"][-max(SHOWN_REWRITES // 2, SHOWN_REWRITES - len(examples["other"])) :]
        lines += map(_example, (trained + examples["other"][::-1])[:SHOWN_REWRITES])
    return "\n".join(lines)


def _example(rewrite: dict[str, Any]) -> str:
    verdict = f"rejected: {rewrite['verdict']}"
    if rewrite["verdict"] == ACCEPTED:
        after = "not scored" if rewrite["rewrite_accuracy"] is None else f"accuracy {rewrite['rewrite_accuracy']:.0%}"
        verdict = f"accepted, {after}, {'trained on' if rewrite['trained'] else 'not trained on'}"
    if rewrite.get("carried_back") and not rewrite["trained"]:
        verdict = f"accepted, accuracy {rewrite['rewrite_accuracy']:.0%}, carried back"
    before = (
        "not sampled" if rewrite["accuracy"] is None else f"{rewrite['difficulty']}, accuracy {rewrite['accuracy']:.0%}"
    )
    return (
        f"\n  Original ({before})\n{_quoted(rewrite['question'])}\n  Rewrite ({verdict})\n{_quoted(rewrite['rewrite'])}"
    )


def _quoted(text: str) -> str:
    return textwrap.fill(
        printable(text) or "(nothing)", 100, initial_indent="    ", subsequent_indent="    ", max_lines=4
    )
