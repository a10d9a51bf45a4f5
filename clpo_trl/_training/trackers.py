"""Send a rollout's rewrites, as a table, to the trackers that show tables."""

import json
from collections.abc import Sequence
from importlib import import_module
from typing import Any


def send_table(trackers: Sequence[str], rollout: int, rewrites: Sequence[dict[str, Any]]) -> None:
    import pandas as pd

    table = pd.DataFrame([{"rollout": rollout, **rewrite} for rewrite in rewrites])
    if "completions" in table:
        table["completions"] = [json.dumps(one.get("completions", []), ensure_ascii=False) for one in rewrites]
    for name in {"wandb", "trackio"}.intersection(trackers):
        tracker = import_module(name)
        tracker.log({"rewrites": tracker.Table(dataframe=table)})
    if "mlflow" in trackers:
        import_module("mlflow").log_table(table, f"rewrites/{rollout}.json")
