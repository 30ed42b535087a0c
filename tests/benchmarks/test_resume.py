"""Which records the benchmark's command measures and keeps. Published ones stand in for timings."""

from pathlib import Path

import pytest
import torch

from benchmarks import __main__ as command
from benchmarks import random_calls, results
from benchmarks.programs import PROGRAMS

NAMES = list(PROGRAMS)
KEYS = ["scan", *(f"programs {name}" for name in NAMES)]
PARTS = "--parts", "scan", "programs"


@pytest.fixture(scope="module")
def published():
    return results.load()


@pytest.fixture
def output(tmp_path):
    return tmp_path / "results.json"


@pytest.fixture
def run(monkeypatch, published, output):
    """Runs the command, and returns the keys of what it measured."""

    def run(*arguments, commit="abc", gpu="NVIDIA H200", interrupted_at=None):
        measured = []

        def measure(part, names):
            if part not in results.BY_NAME:
                measured.append(part)
                yield published[part]
                return
            assert names, "a pool of no workers cannot start"
            for name in names:
                if name == interrupted_at:
                    raise KeyboardInterrupt
                measured.append(f"{part} {name}")
                yield {name: published[part][name]}

        with monkeypatch.context() as patch:
            patch.setattr("sys.argv", ["benchmarks", "--output", str(output), *arguments])
            patch.setattr(command, "_measure", measure)
            patch.setattr(command, "_commit", lambda: commit)
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr(torch.cuda, "get_device_name", lambda: gpu)
            command.main()
        return measured

    return run


def test_a_resumed_run_measures_the_rest_and_writes_what_a_whole_one_does(run, output):
    assert run(*PARTS) == KEYS
    whole = output.read_text()
    with pytest.raises(KeyboardInterrupt):
        run(*PARTS, interrupted_at=NAMES[2])
    assert run(*PARTS, "--resume") == KEYS[3:]
    assert output.read_text() == whole


def test_one_command_starts_a_run_and_finds_it_finished(run):
    assert run(*PARTS, "--resume") == KEYS
    assert run(*PARTS, "--resume") == []


@pytest.mark.parametrize(
    "other", [{"commit": "def"}, {"gpu": "NVIDIA H100"}], ids=["commit", "gpu"]
)
def test_records_from_elsewhere_are_measured_again(run, output, other):
    run(*PARTS)
    assert run(*PARTS, "--resume", **other) == KEYS
    assert all(other.items() <= record.items() for record in results.read(output).values())


@pytest.mark.parametrize("option", ["--update", "--resume"])
def test_records_that_were_not_asked_for_stay(run, output, option):
    run(*PARTS)
    assert run("--parts", "programs", "--filter", NAMES[1], option, commit="def") == [KEYS[2]]
    commits = {key: record["commit"] for key, record in results.read(output).items()}
    assert commits == dict.fromkeys(KEYS, "abc") | {KEYS[2]: "def"}


def test_an_update_skips_nothing(run):
    run(*PARTS)
    assert run(*PARTS, "--update") == KEYS


@pytest.mark.parametrize("part", [x for x in random_calls.GENERATORS if x in results.load()])
def test_random_calls_that_were_cut_short_start_over(run, output, part):
    run("--parts", part)
    assert run("--parts", part, "--resume") == []
    records = results.read(output)
    records[part]["figures"]["cases"].popitem()
    results.write(output, records)
    assert run("--parts", part, "--resume") == [part]


def test_overheads_of_some_cases_do_not_stand_for_those_of_others(run):
    resume = "--parts", "overheads", "--resume"
    assert run(*resume, "--filter", "^im2col/") == ["overheads"]
    assert run(*resume, "--filter", "^im2col/") == []
    assert run(*resume, "--filter", "^col2im/") == ["overheads"]
    assert run(*resume) == ["overheads"]
    assert run(*resume) == []
    assert run(*resume, "--filter", "^im2col/") == []


def test_overheads_of_no_case_are_refused(run, output, capsys):
    run("--parts", "overheads")
    earlier = output.read_text()
    with pytest.raises(SystemExit):
        run("--parts", "overheads", "--filter", "no such case", "--update")
    assert "nothing matches" in capsys.readouterr().err
    assert output.read_text() == earlier


def test_an_edited_tree_resumes_only_under_a_named_commit(run, capsys):
    run(*PARTS)
    with pytest.raises(SystemExit):
        run(*PARTS, "--resume", commit="abc-dirty")
    assert "pass --commit" in capsys.readouterr().err
    assert run(*PARTS, "--resume", "--commit", "abc", commit="abc-dirty") == []


def test_an_interrupted_write_keeps_the_earlier_records(monkeypatch, output):
    def write_a_part(path, text, **_):
        path.write_bytes(text[:5].encode())
        raise KeyboardInterrupt

    results.write(output, {"scan": {"commit": "abc"}})
    monkeypatch.setattr(Path, "write_text", write_a_part)
    with pytest.raises(KeyboardInterrupt):
        results.write(output, {"scan": {"commit": "def"}})
    assert results.read(output) == {"scan": {"commit": "abc"}}
