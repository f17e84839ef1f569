"""Each target, under libFuzzer and the sanitizers, for a fixed number of inputs."""

import importlib

import pytest

from fuzz import TARGETS, campaign
from tests.rigs import needs

_RUNS = {"cfi": 3000, "dwarf": 2000, "core": 100, "frames": 60, "perf_map": 150}


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_seeds_give_an_answer_or_our_own_error(folder, monkeypatch, name):
    needs.sanitized_core()
    seeds = campaign.plant(name, folder, thorough=False)
    monkeypatch.chdir(folder / "work")
    target = importlib.import_module(f"fuzz.targets.{name}")
    # Mutants of what a parser turns away at the door would show nothing.
    assert sum(target.run(seed) > 1 for seed in seeds) > 0.8 * len(seeds)

    runs = _RUNS.get(name, 400)
    outcome = campaign.run(name, folder, "-seed=1", f"-runs={runs}")
    log = (folder / "log").read_text("latin-1")[-6000:]
    assert (campaign.findings(folder), outcome.has_crashed) == ([], False), log
    assert outcome.inputs >= runs
