import asyncio
import threading

import numpy as np
import pytest

import bdq
from bdq.serve.model import TIMED_ROWS
from bdq.serve.server.scheduler import MAX_BULK_QUEUE, Scheduler


@pytest.fixture
def model(copy_file):
    """A real model that notes its threads, and on the bulk thread waits until `go` is set."""
    model = bdq.load(copy_file)
    infer, model.threads, model.go = model.infer, [], threading.Event()

    def noting(*arguments):
        model.threads.append(threading.current_thread().name.split("_")[0])
        assert model.threads[-1] != "bdq-bulk" or model.go.wait(60)
        return infer(*arguments)

    model.infer = noting
    return model


@pytest.mark.parametrize(
    ("seconds_per_row", "rows", "thread"),
    [
        (1e-6, 300, "MainThread"),
        (1e-3, 8, "bdq-step"),
        (1.0, 1, "bdq-step"),
        (1e-3, 64, "bdq-bulk"),
    ],
)
def test_cost_and_not_rows_decides_where_a_request_runs(
    model, local, observations, seconds_per_row, rows, thread
):
    model.seconds_per_row = seconds_per_row
    model.go.set()
    outputs, *_ = asyncio.run(Scheduler().infer(model, (observations[:rows], None, None)))
    assert model.threads == [thread]
    assert np.array_equal(outputs[0], local.act_batch(observations[:rows]))


def test_a_batch_makes_way_only_while_a_control_loop_is_stepping(
    model, local, observations, monkeypatch
):
    model.seconds_per_row, scheduler, yields = 5e-6, Scheduler(), []
    monkeypatch.setattr("os.sched_yield", lambda: yields.append(None))

    def actions(rows, now):
        monkeypatch.setattr("bdq.serve.server.scheduler.monotonic", lambda: now)
        return asyncio.run(scheduler.infer(model, (observations[:rows], None, None)))[0][0]

    for rows, now in (300, 0.0), (1, 0.1), (300, 0.2), (8, 0.3), (300, 1.4):
        assert np.array_equal(actions(rows, now), local.act_batch(observations[:rows]))
    assert model.threads == ["MainThread", "MainThread", "bdq-step", "MainThread", "MainThread"]
    assert len(yields) == 8  # slices of 40 rows


def test_a_full_bulk_queue_refuses_batches_lets_steps_pass_and_empties(model, observations):
    model.seconds_per_row = 1e-3

    async def scenario():
        scheduler = Scheduler()

        def request(rows):
            return asyncio.create_task(scheduler.infer(model, (observations[:rows], None, None)))

        queued = [request(300) for _ in range(MAX_BULK_QUEUE)]
        try:
            with pytest.raises(bdq.LimitError, match="32 large batches are waiting"):
                await asyncio.wait_for(request(300), 10)
            await asyncio.wait_for(request(8), 10)
        finally:
            model.go.set()
        await asyncio.gather(*queued)
        await request(300)

    asyncio.run(scenario())


def test_the_cost_of_a_row_is_the_best_of_three_batches(copy_file, monkeypatch):
    monkeypatch.setattr("bdq.serve.model.thread_time", iter([0, 9, 10, 12, 20, 23]).__next__)
    assert bdq.load(copy_file).seconds_per_row == 2 / TIMED_ROWS
