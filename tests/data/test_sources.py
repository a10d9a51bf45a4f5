import bz2
import gzip
import json
import lzma
import subprocess
import sys

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clpo_trl._data import read_rows
from clpo_trl._errors import InputError


def rows(name):
    return [{"problem": f"{name}?", "answer": "1"}]


def problems(source, **options):
    return [row.values["problem"].removesuffix("?") for row in read_rows(source, **options)]


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """A Hub with one data set. It records what it was asked for, and keeps every test off the network."""
    asked = []

    def load_dataset(name, config, split, streaming):
        asked.append((name, config, split))
        if name != "owner/Math-v1.5":
            raise ConnectionError("no such data set")
        return datasets.Dataset.from_list(rows("hub"))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return asked


def test_hub_id(hub):
    (row,) = read_rows("owner/Math-v1.5", config="en", split="test")
    assert (row.values, row.location) == (rows("hub")[0], "owner/Math-v1.5 (test), row 1")
    assert hub == [("owner/Math-v1.5", "en", "test")]


def test_hub_prefix_gets_past_a_local_folder_of_the_owners_name(tmp_path, monkeypatch):
    (tmp_path / "owner").mkdir()
    monkeypatch.chdir(tmp_path)
    assert problems("hf://datasets/owner/Math-v1.5") == ["hub"]


def test_hub_failure_names_both_possibilities():
    with pytest.raises(InputError, match=r"not a local file or folder.*no such data set\n.*hf auth login"):
        problems("owner/other")


@pytest.mark.parametrize("name", ["data/trian", "dta/train", "sets/a.jsnl", "./x", "a/b/c", "trian", "/no/a.csv"])
def test_a_mistyped_path_is_not_tried_on_the_hub(write, tmp_path, monkeypatch, hub, name):
    write(rows("a"), "data/train/a.jsonl")
    monkeypatch.chdir(tmp_path)
    hint = "Did you mean data/train" if name in ("data/trian", "dta/train") else ""
    with pytest.raises(InputError, match=f"no such file or folder.*{hint}"):
        problems(name)
    assert hub == []


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ("b a .cache/c dataset_infos", {}, "a b"),
        ("data/train-0001 data/train-0000 data/test-0000", {}, "data/train-0000 data/train-0001"),
        ("data/train-0000 data/test-0000", {"split": "test"}, "data/test-0000"),
        ("train/a test/a valid/a", {}, "train/a"),
        ("contest latest gsm8k_test mathTest dev", {}, "contest latest"),
        ("train_test_split/train train_test_split/test", {}, "train_test_split/train"),
        ("train val", {"split": "validation"}, "val"),
        ("easy-0 hard-0", {"split": "hard"}, "hard-0"),
        ("en/train cn/train en/test", {"config": "en"}, "en/train"),
    ],
)
def test_folders(write, tmp_path, files, options, expected):
    for name in files.split():
        write(rows(name), f"{name}.json")
    write("# A data set", "README.md")
    assert problems(tmp_path, **options) == expected.split()


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ("test", {}, "no file of the split 'train'. It holds test.json"),
        ("train other", {"split": "test"}, "no file of the split 'test'"),
        ("en/train cn/train", {}, "several configurations: cn, en"),
        ("en/train", {"config": "fr"}, "no subfolder 'fr'"),
        ("", {}, "holds no Parquet"),
    ],
)
def test_bad_folders(write, tmp_path, files, options, message):
    for name in files.split():
        write(rows(name), f"{name}.json")
    with pytest.raises(InputError, match=message):
        problems(tmp_path, **options)


def test_files_left_out_of_a_folder_are_named(write, tmp_path, caplog):
    write(rows("a"), "train.jsonl")
    write(rows("b"), "extra.jsonl")
    assert problems(tmp_path) == ["a"]
    assert "left out extra.jsonl" in caplog.text


def test_a_part_of_the_split_that_cannot_be_read_is_named(write, tmp_path, caplog):
    write(rows("a"), "train-0.jsonl")
    write(b"", "train-1.xlsx")
    assert problems(tmp_path) == ["a"]
    assert "left out train-1.xlsx" in caplog.text


def test_compressed_files_are_read_once(write, tmp_path):
    write(rows("plain"), "train-0.jsonl")
    packers = {"0.jsonl.gz": gzip.compress, "1.jsonl.gz": gzip.compress, "2.json.bz2": bz2.compress}
    packers |= {"3.jsonl.xz": lzma.compress, "4.jsonl.zst": lambda data: pa.compress(data, "zstd", asbytes=True)}
    for name, pack in packers.items():
        write(pack(json.dumps(rows(name[0])[0]).encode()), f"train-{name}")
    write(gzip.compress("problem\tanswer\né?\t1\n".encode("utf-16")), "train-5.tsv.gz")
    assert problems(tmp_path) == ["plain", "1", "2", "3", "4", "é"]


CARD = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: one.jsonl}
  - {split: test, path: [two.jsonl, "more/**"]}
- {config_name: flat, data_files: two.jsonl}
- {config_name: folder, data_dir: more}
- {config_name: lost, data_files: nowhere-*}
---
"""


def test_a_readme_decides_the_splits(write, tmp_path):
    write(CARD.replace("\n", "\r\n").encode("utf-8-sig"), "README.md")
    for name in ("one", "two", "more/three"):
        write(rows(name), f"{name}.jsonl")
    assert problems(tmp_path) == ["one"]
    assert problems(tmp_path, split="test") == ["two", "more/three"]
    assert problems(tmp_path, config="flat") == ["two"]
    assert problems(tmp_path, config="folder") == ["more/three"]
    for options, message in [
        ({"split": "dev"}, "no split 'dev'.*train, test"),
        ({"config": "other"}, "default, flat, folder, lost. Choose one with --dataset_config"),
        ({"config": "lost"}, "nowhere-.*no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            problems(tmp_path, **options)


@pytest.mark.parametrize(
    ("labels", "split", "kept"),
    [
        (["test", "train", " Train", "dev"], "train", "12"),
        (["test", "train", "val"], "validation", "2"),
        (["test", "train", "val"], "train+test", "01"),
        (["test", "train"], "all", "01"),
        (["test", "test"], "train", "01"),
        ([None, "test"], "train", "0"),
        (["algebra", "test", "geometry", "algebra"], "train", "023"),
        (["easy", "hard"], "hard", "1"),
    ],
)
def test_a_split_column(write, pairs, labels, split, kept):
    path = write([{"problem": f"{n}?", "answer": 1, "Split": label} for n, label in enumerate(labels)])
    assert [problem[0] for problem, _ in pairs(path, dataset_train_split=split)] == list(kept)


def test_a_split_column_without_the_split(write, pairs):
    with pytest.raises(InputError, match=r"holds test, dev, but not 'train'.*--dataset_train_split"):
        pairs(write([{"problem": "Q?", "answer": 1, "split": label} for label in ("test", "dev")]))


def test_save_to_disk(tmp_path):
    splits = datasets.DatasetDict({name: datasets.Dataset.from_list(rows(name)) for name in ("test", "train")})
    splits.save_to_disk(tmp_path)
    assert problems(tmp_path) == ["train"]
    assert problems(tmp_path, split="test") == problems(tmp_path / "test") == ["test"]
    with pytest.raises(InputError, match=r"no split 'dev'.*test, train"):
        problems(tmp_path, split="dev")


def test_parquet_rows_are_numbered_across_batches(tmp_path, pairs):
    pq.write_table(pa.table({"problem": ["A?"] * 2999 + [None], "answer": [1] * 3000}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet, row 3000: the problem is empty"):
        pairs(tmp_path)


def test_float32_golds_gain_no_digits(tmp_path, pairs):
    pq.write_table(pa.table({"problem": ["A?"], "answer": pa.array([0.1], pa.float32())}), tmp_path / "a.parquet")
    assert pairs(tmp_path) == [("A?", "0.1")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", b"PAR1 cut off", "not a readable Parquet"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.csv", b"PK\x03\x04", "workbook or an archive"),
        ("a.xlsx", b"", "Save or unpack it"),
        ("a.jsonl.gz", gzip.compress(b"{}" * 100, mtime=0)[:-12], "cannot be read"),
        ("a.jsonl.xz", b"plain text", "cannot be read"),
    ],
)
def test_files_that_are_not_what_they_say(write, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        problems(write(content, name))


def test_loading_a_file_imports_no_heavy_library(write):
    code = (
        "import sys; from clpo_trl._data import DataOptions, load_problems; load_problems(DataOptions(sys.argv[1]));"
        "print(sorted({'torch', 'transformers', 'trl', 'datasets', 'sympy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, write(rows("a"))], text=True).strip() == "[]"
