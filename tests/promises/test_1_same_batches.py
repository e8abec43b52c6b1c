"""A seed gives the same batches whatever the workers, the timing or the crashes."""

import json

from .samples import EVERY, numbers_of, values_of

SEEDED = {"shuffle": True, "seed": 3}


def two_epochs(door):
    with door:
        return [*door], [*door]


def test_workers_change_no_batch(case):
    expected = two_epochs(case.door(workers=0, **SEEDED))
    for batches, alone in zip(two_epochs(case.door(**SEEDED)), expected, strict=True):
        assert values_of(batches) == values_of(alone)
        assert sorted(numbers_of(batches)) == EVERY


def test_a_seed_and_an_epoch_have_draws_of_their_own(case):
    epochs = [batches for seed in (3, 4) for batches in two_epochs(case.door(seed=seed))]
    values = [value for batches in epochs for batch in values_of(batches) for value in batch]
    assert len(set(values)) == 4 * len(EVERY)


def test_a_killed_worker_changes_no_batch(case):
    expected = values_of(case.run(**SEEDED))
    assert values_of(case.run({"kills_once": [9]}, **SEEDED)) == expected
    assert (case.folder / "killed").exists()


def test_a_passing_read_error_changes_no_batch(case):
    with case.door() as door:
        expected = values_of([*door, *door])
    with case.door() as door:
        batches = list(door)
        with case.source.store.failing_briefly(case.source.file_of(9)):
            batches += door
    assert values_of(batches) == expected


def test_a_state_resumes_at_every_step(case):
    batches, states = [], []
    with case.door(**SEEDED) as door:
        for batch in door:
            batches.append(batch)
            states.append(json.dumps(door.state_dict()))
    workers = 1 if case.door_name == "torch" and case.source.is_stream else 0  # They share it out.
    for done, state in enumerate(states[:-1], 1):
        door = case.door(workers=workers, **SEEDED)
        door.load_state_dict(json.loads(state))
        with door:
            assert values_of(door) == values_of(batches[done:])
