"""What a slip on the command line is answered with."""

import pytest

from tests.rigs.tool import tool


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("dmup 1", "Did you mean dump?"),
        ("symbolize proces", "Did you mean process?"),
        ("record 1 --sampler bfp", "Did you mean bpf?"),
        ("dump 1 --nonative", "Did you mean --no-native?"),
        ("record 1 --duraton=3", "Did you mean --duration?"),
        ("record sh train.sh", "A command to run goes after --."),
        ("dump trainer", "A container's name goes after --container."),
        ("dump 0a96", "A container's name goes after --container."),
        ("dump job.json", "`stackpeek report` opens a saved file."),
    ],
)
def test_a_slip_is_told_what_was_probably_meant(words, advice):
    assert advice in tool.error(*words.split(), status=2)


@pytest.mark.parametrize("words", ["frobnicate", "dump 1 --frobnicate", "dump 1 --if-runing"])
def test_nothing_is_suggested_where_nothing_is_close(words):
    assert "Did you mean" not in tool.error(*words.split(), status=2)
