"""Rows from what Arrow holds: Parquet files, `save_to_disk` folders, the Hub, and TRL's mixtures."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from clpo_trl._data.options import DataOptions
from clpo_trl._data.rows import SourceRow
from clpo_trl._errors import InputError
from clpo_trl._text import excerpt

_BATCH_ROWS = 1024  # Only one batch at a time becomes Python objects, so memory does not grow with the file.
_GATED = "A gated or private data set needs access on its Hub page, and `hf auth login`."


def read_parquet(path: Path) -> Iterator[SourceRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Without a buffer size Arrow reads whole column chunks, and one row group can be the whole file.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from _arrow_rows(file.iter_batches(_BATCH_ROWS, use_threads=False), str(path))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Download or export it again.") from error


def read_saved(folder: Path, split: str) -> Iterator[SourceRow]:
    import datasets

    try:
        dataset = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{folder} is not a complete save_to_disk folder ({error}). Save it again.") from error
    if not isinstance(dataset, datasets.DatasetDict):
        return _dataset_rows(dataset, str(folder))
    if split not in dataset:
        raise InputError(f"{folder} has no split '{split}'. Set --dataset_train_split to one of: {', '.join(dataset)}.")
    return _dataset_rows(dataset[split], str(folder / split))


def read_with_datasets(name: str, config: str | None, split: str, **options: Any) -> Iterator[SourceRow]:
    import datasets

    try:  # A stream can also fail later.
        dataset = datasets.load_dataset(name, config, split=split, **options)
        yield from _dataset_rows(dataset, f"{name} ({split})")
    except Exception as error:  # datasets, the Hub's client and its HTTP library share no base class.
        if Path(name).exists():
            raise InputError(f"{name} cannot be loaded: {error.__cause__ or error}") from error
        raise InputError(
            f"{name} is not a local file or folder, and the Hub did not give it: {error}\n"
            f"Check the name, --dataset_config, --dataset_train_split and the network. {_GATED}"
        ) from error


def mixture_parts(options: DataOptions) -> list[dict[str, Any]]:
    """A part that came as a flag is a path, or JSON."""
    parts = list(options.datasets)
    for index, given in enumerate(options.datasets):
        with suppress(ValueError, AttributeError):
            parts[index] = json.loads(given) if given.startswith("{") else {"path": given}
        if not isinstance(parts[index], dict) or not isinstance(parts[index].get("path"), str):
            raise InputError(f"datasets: {excerpt(given)} needs a `path`: a Hub id, a folder, or a format like json.")
    return parts


def read_mixture(options: DataOptions, split: str, source: str) -> Iterator[SourceRow]:
    from trl import DatasetMixtureConfig, get_dataset

    parts = mixture_parts(options)
    if options.streaming and options.test_split_size is not None:
        raise InputError("test_split_size cannot split a stream. Remove it or streaming.")
    if split != "train" and (split != "test" or options.test_split_size is None):
        raise InputError(f"The mixture has no split '{split}'. It has train, and test if test_split_size is set.")
    try:
        dataset = get_dataset(DatasetMixtureConfig(parts, streaming=options.streaming))["train"]
        if size := options.test_split_size:
            # TRL's own split is unseeded, so a resumed run would train on what it had held out.
            dataset = dataset.train_test_split(test_size=size if size < 1 else int(size), seed=0)[split]
        yield from _dataset_rows(dataset, source)
    except Exception as error:
        raise InputError(f"The mixture in `datasets` cannot be loaded: {error.__cause__ or error}\n{_GATED}") from error


def _dataset_rows(dataset: Any, source: str) -> Iterator[SourceRow]:
    # The Arrow format leaves pictures undecoded, so a data set that has some needs no Pillow. It leaves JSON too.
    features: Any = dataset.features or {}
    encoded = [name for name, feature in features.items() if "Json(" in repr(feature)]
    for row in _arrow_rows(dataset.with_format("arrow").iter(_BATCH_ROWS), source):
        row.values.update({name: features.decode_column([row.values[name]], name)[0] for name in encoded})
        yield row


def _arrow_rows(batches: Iterable[Any], source: str) -> Iterator[SourceRow]:
    rows = (values for batch in batches for values in _widen_floats(batch).to_pylist())
    return (SourceRow(values, source, number) for number, values in enumerate(rows, 1))


def _widen_floats(batch: Any) -> Any:
    """A float32 0.1 would reach Python as 0.10000000149. By way of text it stays 0.1."""
    for index, field in enumerate(batch.schema):
        if field.type == "float32":
            batch = batch.set_column(index, field.name, batch.column(index).cast("string").cast("float64"))
    return batch


def as_dataset(rows: list[dict[str, Any]]) -> Any:
    """A `datasets.Dataset` that gives these rows back. A row that occurs several times is stored once."""
    import pyarrow as pa
    from datasets import Dataset

    distinct = list({id(row): row for row in rows}.values())
    names = dict.fromkeys(name for row in distinct for name in row)
    dataset = Dataset(pa.table({name: _column([row.get(name) for row in distinct]) for name in names}))
    if len(distinct) == len(rows):
        return dataset
    places = {id(row): place for place, row in enumerate(distinct)}
    return dataset.select([places[id(row)] for row in rows])


def _column(values: list[Any]) -> Any:
    """JSON, where Arrow would refuse values of several types, or fill in the keys that a mapping lacks."""
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        column = pa.array(values)
        if not pa.types.is_nested(column.type) or column.to_pylist() == values:
            return column
    # `datasets` decodes no integer beyond 64 bits, so such a one becomes its digits.
    plain = json.loads(json.dumps(values, default=str), parse_int=lambda text: text if len(text) > 18 else int(text))
    return pa.array([None if value is None else json.dumps(value) for value in plain], pa.json_())
