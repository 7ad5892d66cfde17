from graphlib import TopologicalSorter

from hypothesis import given
from hypothesis import strategies as st

from boldgraph.execution.batching import Cost, make_batches
from boldgraph.execution.tasks import Task


def get_cost(task):
    return Cost(**task.settings)


@st.composite
def generate_tasks(draw):
    tasks = []
    for index in range(draw(st.integers(1, 30))):
        parents = draw(st.sets(st.sampled_from([task.id for task in tasks]), max_size=3)) if tasks else ()
        step, seconds = draw(st.sampled_from(["describe", "crate"])), draw(st.floats(0.01, 2000))
        tasks.append(Task(step, str(index), {"seconds": seconds}, parents=tuple(parents)))
    return tasks


@given(generate_tasks(), st.integers(1, 8))
def test_batches_hold_every_task_once_and_form_no_cycle(tasks, slot_count):
    batches = make_batches(tasks, get_cost, slot_count, is_cluster=False)
    assert sorted(task.id for batch in batches for task in batch.tasks) == sorted(task.id for task in tasks)
    assert all(len({task.step for task in batch.tasks}) == 1 for batch in batches)
    batch_ids = {task.id: batch.id for batch in batches for task in batch.tasks}
    edges = {batch.id: {batch_ids[id] for task in batch.tasks for id in task.parents} for batch in batches}
    assert len(list(TopologicalSorter(edges).static_order())) == len(batches)


def test_small_tasks_share_jobs_and_large_tasks_spread():
    small = [Task("describe", str(index), {"seconds": 0.05}) for index in range(1000)]
    assert len(make_batches(small, get_cost, 100, is_cluster=True)) == 1
    assert [len(batch.tasks) for batch in make_batches(small, get_cost, 2, is_cluster=False)] == [500, 500]
    large = [Task("describe", str(index), {"seconds": 300}) for index in range(50)]
    assert len(make_batches(large, get_cost, 100, is_cluster=True)) == 50


def test_batch_cost_is_total_time_and_peak_memory():
    tasks = [Task("crate", "a", {"seconds": 6, "megabytes": 3000}), Task("crate", "b", {"seconds": 4})]
    (batch,) = make_batches(tasks, get_cost, 1, is_cluster=False)
    assert batch.cost == Cost(seconds=10, megabytes=3000)
