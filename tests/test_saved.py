"""Files that earlier releases wrote. They are never made again, and must open as they did."""

import json
from pathlib import Path

import pytest

from tests.rigs.tool import tool

SAVED = Path(__file__).parent / "saved"


def test_a_dump_of_format_1_opens_whole():
    path = SAVED / "dump-1.json"
    (merged,) = tool.lines("report", path)
    original = json.loads(path.read_text())
    assert merged["processes"] == original["processes"]
    assert [group["ranks"] for group in merged["groups"]] == [[1], [0, 2]]
    text = tool.run("report", path).stdout
    assert "Rank 1 on n1 is in load_next_batch (train.py:3)" in text
    assert "argument shard = 'a'" in text


@pytest.mark.parametrize("name", ["profile-1.pprof", "profile-1.folded"])
def test_a_profile_opens_with_its_frames_and_ranks(name):
    folded = tool.run("report", SAVED / name, "-f", "folded").stdout
    assert folded == (SAVED / "profile-1.folded").read_text()
    (table,) = tool.lines("report", SAVED / name)
    assert [slow["rank"] for slow in table["ranks"]["slow"]] == [1]
    assert {deviation["rank"] for deviation in table["ranks"]["deviations"]} == {1}


def test_a_normalized_address_of_format_1_keeps_its_place():
    """Whether it gets a name depends on this machine's C library."""
    path = SAVED / "normalized-1.jsonl"
    (found,) = tool.lines("symbolize", "normalized", path)
    original = json.loads(path.read_text())
    assert [found[key] for key in ("address", "module", "build_id", "file_offset")] == [
        original[key] for key in ("address", "module", "build_id", "file_offset")
    ]
