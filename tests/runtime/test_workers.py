"""The processes that compile in the background."""

import functools
import operator
import os
import signal

import pytest

from tests.support.checks import finish, has_ended, start_python
from torch_tritonops.runtime import workers


@pytest.fixture
def pool():
    pool = workers.Pool(2)
    yield pool
    pool._close()


def results(pool, *jobs):
    futures = {}
    for number, job in enumerate(jobs):
        pool.submit(workers.Task(job, functools.partial(futures.__setitem__, number)))
    pool.wait()
    return [futures[at].exception() or futures[at].result() for at in range(len(jobs))]


def test_they_are_few_quiet_and_of_low_priority(pool, capfd):
    assert len(set(results(pool, *[os.getpid] * 20)) - {os.getpid()}) in (1, 2)
    writes = (functools.partial(os.write, stream, b"noise") for stream in (1, 2))
    assert results(pool, functools.partial(os.nice, 0), *writes) == [19, 5, 5]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("cores", "ranks", "few"), [(1, "", 1), (12, "", 6), (64, "", 8), (32, "8", 2)]
)
def test_ranks_share_the_cores(monkeypatch, cores, ranks, few):
    monkeypatch.setattr(workers, "cores", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert workers._few() == few


def test_a_job_that_raises_or_kills_its_worker_spares_the_next(pool):
    fail, die = functools.partial(operator.floordiv, 1, 0), functools.partial(os._exit, 3)
    failed, died, again = results(pool, fail, die, die)
    assert (type(failed), str(failed)[:17]) == (workers.JobError, "ZeroDivisionError")
    assert type(died) is type(again) is workers.WorkerDiedError
    assert results(pool, *[functools.partial(abs, -7)] * 3) == [7] * 3


def test_the_task_of_most_worth_goes_first():
    pool, order = workers.Pool(1), []
    tasks = [
        workers.Task(functools.partial(abs, number), lambda x: order.append(x.result()), worth)
        for number, worth in enumerate([5, 0, 9, 1])
    ]
    with pool._lock:
        for task in tasks:
            pool.submit(task)
        tasks[3].worth += 6
    pool.wait()
    pool._close()
    assert order == [2, 3, 0, 1]


def test_an_idle_one_ends_and_another_starts(pool, monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.05)
    (first,) = results(pool, os.getpid)
    assert has_ended(first)
    assert results(pool, os.getpid)[0] not in (first, os.getpid())


BUSY_AT_THE_END = """
import functools, os, time
from torch_tritonops.runtime.workers import Pool, Task

print("main", flush=True)  # with no guard: a worker that imported this would say so again
pool = Pool(1)
pool.submit(Task(os.getpid, lambda worker: print(worker.result(), flush=True)))
pool.wait()
pool.submit(Task(functools.partial(time.sleep, 3600), print))
time.sleep(0.2)
"""


@pytest.mark.parametrize(
    ("ending", "status"), [("", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)], ids=["0", "9"]
)
def test_they_end_with_the_program_and_never_import_it(tmp_path, ending, status):
    (tmp_path / "app.py").write_text(BUSY_AT_THE_END + ending)
    output, errors = finish(start_python(tmp_path / "app.py"), status)
    main, worker = output.splitlines()
    assert (main, errors) == ("main", "")
    assert has_ended(worker)
