"""LevelDB databases, beside the original library."""

import random
import subprocess
import sys

import numpy as np
import pytest
from helpers import Mode, commit, read_db

from doppio import core, workspace

plyvel = pytest.importorskip("plyvel")


def some_records(chance, count):
    def value():
        size = chance.choice([0, 10, 700, 700, 700, 700, 40_000])
        return chance.randbytes(size) if chance.random() < 0.5 else b"ab" * size

    return {b"key%d" % chance.randrange(600): value() for _ in range(count)}


@pytest.mark.parametrize("compression", [None, "snappy"])
def test_both_libraries_take_turns_and_agree(tmp_path, compression):
    chance = random.Random(1)
    expected = {}
    options = {"compression": compression, "write_buffer_size": 1 << 16, "bloom_filter_bits": 8}
    for turn in range(8):
        with plyvel.DB(
            str(tmp_path), create_if_missing=True, paranoid_checks=True, **options
        ) as original:
            assert list(original.iterator(verify_checksums=True)) == sorted(expected.items())
            assert all(original.get(key) == value for key, value in expected.items())
            if turn % 3 == 2:
                original.compact_range(start=b"a", stop=b"z")
            for key, value in some_records(chance, 80).items():
                original.put(key, value)
                expected[key] = value
            for key in chance.sample(sorted(expected), 10):
                original.delete(key)
                del expected[key]
            # It may be compacting meanwhile.
            assert list(read_db("leveldb", tmp_path)) == sorted(expected.items())
        for count in [60, 3, 1]:
            records = some_records(chance, count)
            commit("leveldb", tmp_path, records)
            expected.update(records)
        assert list(read_db("leveldb", tmp_path)) == sorted(expected.items())


def test_a_database_of_more_tables_than_a_reader_holds_open(tmp_path):
    expected = {b"%04d" % index: b"%04d" % index * 10_000 for index in range(300)}
    with plyvel.DB(str(tmp_path), create_if_missing=True, write_buffer_size=1 << 16) as original:
        for key, value in expected.items():
            original.put(key, value)
    assert len([*tmp_path.glob("*.ldb")]) > 64
    assert dict(read_db("leveldb", tmp_path)) == expected

    records = read_db("leveldb", tmp_path)
    next(records)
    commit("leveldb", tmp_path, {}, Mode.new)
    with pytest.raises(RuntimeError, match="rewritten"):
        dict(records)


def test_a_refused_commit_leaves_the_library_its_lock(tmp_path):
    with plyvel.DB(str(tmp_path), create_if_missing=True):
        for _ in range(2):
            with pytest.raises(RuntimeError, match="another program has it open"):
                commit("leveldb", tmp_path, {b"key": b"value"})
        opening = [sys.executable, "-c", "import plyvel; plyvel.DB('.')"]
        other = subprocess.run(opening, cwd=tmp_path, capture_output=True, check=False)
        assert b"lock" in other.stderr
    commit("leveldb", tmp_path, {b"key": b"value"})
    with plyvel.DB(str(tmp_path)) as original:
        assert list(original) == [(b"key", b"value")]


def test_another_order_of_keys_is_named(tmp_path):
    order = {"comparator": lambda a, b: (a < b) - (a > b), "comparator_name": b"backwards"}
    plyvel.DB(str(tmp_path), create_if_missing=True, **order).close()
    with pytest.raises(RuntimeError, match="ordered by `backwards`"):
        next(read_db("leveldb", tmp_path))


def test_a_confined_model_cannot_follow_a_link_to_a_table(tmp_path):
    path = tmp_path / "root" / "db"
    path.parent.mkdir()
    workspace.FeedBlob("w", np.float32([1]))
    where = {"db": str(path), "db_type": "leveldb", "absolute_path": True}
    workspace.RunOperatorOnce(core.CreateOperator("Save", "w", [], **where))
    init, net = core.Net("init"), core.Net("net")
    init.Load([], "w", **where)
    net.Relu("w", "y")
    workspace.Predictor(init, net, root_folder=path.parent)

    (table,) = path.glob("*.ldb")
    table.symlink_to(table.rename(tmp_path / "outside"))
    with pytest.raises(RuntimeError, match="outside the root folder"):
        workspace.Predictor(init, net, root_folder=path.parent)
