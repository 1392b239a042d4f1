from hypothesis import given
from hypothesis import strategies as st

from molbeam.pipelines.planning import plan, workers_worth_starting
from molbeam.sources import InputFile
from tests.support.product import recipe


def files(*megabytes):
    return [InputFile(f"{number}.sdf.gz", "", int(size * 1e6)) for number, size in enumerate(megabytes)]


def dealt(reference, workers, *megabytes):
    return [(task.number, task.part, task.parts) for task in plan(recipe(reference), files(*megabytes), workers)]


def test_a_file_is_shared_only_where_that_ends_the_job_sooner():
    assert dealt("molecules", 2, 1, 900, 1) == [(1, 0, 2), (1, 1, 2), (0, 0, 1), (2, 0, 1)]
    assert dealt("molecules", 2, 500, 500) == [(0, 0, 1), (1, 0, 1)]
    assert dealt("molecules", 1, 1, 900) == [(1, 0, 1), (0, 0, 1)]
    # Cutting twice costs the slower recipe next to nothing, so it evens out files that the faster one leaves whole.
    assert dealt("molecules", 2, 55, 45) == [(0, 0, 1), (1, 0, 1)]
    assert dealt("structures", 2, 55, 45) == [(0, 0, 2), (0, 1, 2), (1, 0, 2), (1, 1, 2)]


def test_workers_start_only_when_the_input_repays_them():
    assert workers_worth_starting(recipe(), files(10, 10))[1] == 1
    assert workers_worth_starting(recipe(), files(100, 100)) == ("multi_threading", 2)
    assert workers_worth_starting(recipe(), files(300, 300)) == ("multi_processing", 4)
    assert workers_worth_starting(recipe("structures"), files(5, 5)) == ("multi_processing", 2)


@given(st.sampled_from(["molecules", "structures"]), st.integers(1, 8), st.lists(st.floats(0, 1000), max_size=20))
def test_every_chunk_of_every_file_has_one_reader(reference, workers, megabytes):
    tasks = dealt(reference, workers, *megabytes)
    for chunk in range(workers):
        readers = [number for number, part, parts in tasks if chunk % parts == part]
        assert sorted(readers) == list(range(len(megabytes)))
