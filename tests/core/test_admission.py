"""A service's admission, on a simulated clock."""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from asyncreader.core.admission import Admission, Arrival, CallTimes, Preparation, RequestEnding
from asyncreader.core.sizing import UsualSeconds


@dataclass
class Service:
    """A model behind one stage. It calls the policy as a Batcher does."""

    fixed: float
    each_row: float
    size: int = 8
    concurrency: int = 1
    stage: Preparation = Preparation(0.002, 2)  # noqa: RUF009
    slowdown: float = 1  # Of that stage, which the policy is not told of.
    timeout: float = math.inf  # What is given for callers who do not say how long they wait.
    outcomes: dict = field(default_factory=dict)  # By arrival: its outcome, and when.
    wasted: int = 0

    def __post_init__(self):
        inside = (3 + self.concurrency) * self.size
        self.policy = Admission(self.size, self.concurrency, inside, lambda: [self.stage])
        self.rng, self.events, self.serials = random.Random(0), [], itertools.count()
        self.now, self.unprepared, self.preparing, self.ready, self.calls = 0.0, [], 0, [], 0

    @property
    def capacity(self):
        of_model = self.concurrency * self.size / (self.fixed + self.each_row * self.size)
        return min(of_model, self.stage.at_once / self.stage.seconds / self.slowdown)

    def at(self, time, *call):
        heapq.heappush(self.events, (time, next(self.serials), call))

    def load(self, times, start, end, patience, says_so):
        """Poisson arrivals, at that many times the capacity."""
        while (start := start + self.rng.expovariate(times * self.capacity)) < end:
            self.at(start, self.arrive, patience, says_so)

    def run(self):
        while self.events:
            self.now, _, (function, *arguments) = heapq.heappop(self.events)
            function(*arguments)
            self.advance()
            if not self.events and self.policy.waiting:
                self.at(self.now + 0.02, bool)
        return self

    def arrive(self, patience, says_so):
        arrival = Arrival(next(self.serials), self.now, patience if says_so else self.timeout)
        if self.policy.offer(arrival, self.now) is not None:
            self.outcomes[arrival] = "refused", self.now
        elif patience < math.inf:
            self.at(self.now + patience, self.end, arrival, "gone", not says_so)

    def end(self, arrival, outcome, cancels=False):
        if arrival not in self.outcomes:
            self.outcomes[arrival] = outcome, self.now
            ending = RequestEnding.ANSWERED if outcome == "answered" else RequestEnding.TIMED_OUT
            self.policy.leave(arrival, self.now, RequestEnding.CANCELLED if cancels else ending)

    def advance(self):
        policy, now = self.policy, self.now
        while arrival := policy.next(now):
            policy.admit(arrival, now)
            if policy.is_late(arrival, 1, now):
                self.end(arrival, "gone")
            self.unprepared.append(arrival)
        while self.unprepared and self.preparing < self.stage.at_once:
            if (arrival := self.unprepared.pop(0)) not in self.outcomes:
                self.preparing += 1
                self.at(now + self.stage.seconds * self.slowdown, self.prepared, arrival)
        while self.ready and self.calls < self.concurrency:
            self.ready = [each for each in self.ready if each not in self.outcomes]
            batch, self.ready = self.ready[: policy.most_rows], self.ready[policy.most_rows :]
            for late in [each for each in batch if policy.is_late(each, len(batch), now)]:
                self.end(late, "gone")
            if batch := tuple(each for each in batch if each not in self.outcomes):
                self.calls += 1
                policy.call_began(batch, batch, now)
                seconds = (self.fixed + self.each_row * len(batch)) * self.rng.uniform(0.95, 1.05)
                self.at(now + seconds, self.called, batch)

    def prepared(self, arrival):
        self.preparing -= 1
        self.policy.prepared(arrival)
        self.ready.append(arrival)

    def called(self, batch):
        self.calls -= 1
        self.policy.call_ended(batch, self.now)
        self.wasted += sum(each in self.outcomes and self.now > 6 for each in batch)
        for arrival in batch:
            self.end(arrival, "answered")

    def counts(self, start=0, end=math.inf):
        return Counter(name for name, at in self.outcomes.values() if start <= at < end)

    def latencies(self, start, end):
        ended = self.outcomes.items()
        return [at - each.at for each, (_, at) in ended if start <= each.at < end]


@dataclass
class OnASlowLoop(Service):
    """As under asyncio, one turn of the loop sees an event, and the next runs its task."""

    turn: float = 3 / 16
    deadlines: dict = field(default_factory=dict)
    in_time: int = 0

    def run_after(self, time, *call):
        self.at(self.turn * (time // self.turn + 2), *call)

    def arrive(self, patience, says_so):
        self.run_after(self.now, self.submit, self.now + patience)

    def submit(self, deadline):
        self.policy.offer(arrival := Arrival(next(self.serials), self.now), self.now)
        self.deadlines[arrival] = deadline
        self.run_after(deadline, self.end, arrival, "gone", True)

    def end(self, arrival, outcome, cancels=False):
        if outcome == "answered" and arrival not in self.outcomes:
            self.run_after(self.now, self.wake, arrival, self.now)
        super().end(arrival, outcome, cancels)

    def wake(self, arrival, answered_at):
        self.policy.woke(self.now - answered_at)
        self.in_time += 4 < self.now <= min(10, self.deadlines[arrival])


SERVICES = {
    "a GPU": {"fixed": 0.04, "each_row": 0.001},
    "a slow GPU": {"fixed": 0.4, "each_row": 0},
    "a call of over half the time": {"fixed": 0.55, "each_row": 0, "size": 16},
    "a CPU, too slow for a full batch": {"fixed": 0.005, "each_row": 0.05, "size": 32},
    "several devices": {"fixed": 0.2, "each_row": 0.002, "concurrency": 3},
    "slow workers": {"fixed": 0.001, "each_row": 0, "size": 32, "stage": Preparation(0.1, 2)},
    "a shared pool": {"fixed": 0.001, "each_row": 0, "stage": Preparation(0.02, 2), "slowdown": 3},
}
services = pytest.mark.parametrize("kind", SERVICES)
both_callers = pytest.mark.parametrize("says_so", [True, False], ids=["timeout", "cancel"])


@services
@both_callers
@pytest.mark.parametrize("times", [2, 4, 10])
def test_overload_costs_only_the_excess_and_is_soon_over(kind, says_so, times):
    service = Service(**SERVICES[kind])
    service.load(0.3, 0, 3, 1, says_so)
    service.load(times, 3, 18, 1, says_so)
    service.load(0.3, 18, 24, 1, says_so)
    answered = service.run().counts(6, 18)["answered"]
    assert answered >= 0.9 * 12 * service.capacity
    assert service.wasted <= 0.03 * answered
    if says_so:  # The excess is told at once.
        assert service.counts(6, 18)["gone"] <= 0.03 * answered
    else:
        assert not service.counts()["refused"]
    before, after = service.latencies(0, 2), service.latencies(20, 24)
    assert sum(after) / len(after) < 1.5 * sum(before) / len(before) + 0.05


@both_callers
@pytest.mark.parametrize("kind", SERVICES)
def test_at_half_of_capacity_all_are_answered(kind, says_so):
    service = Service(**SERVICES[kind])
    service.load(0.5, 0, 30, max(1, 4 * service.fixed), says_so)
    assert service.run().counts().keys() == {"answered"}


@services
def test_callers_who_hang_up_long_before_their_time_out_cost_only_the_excess(kind):
    service = Service(**SERVICES[kind], timeout=10)
    service.load(0.3, 0, 3, 1, says_so=False)
    service.load(3, 3, 16, 1, says_so=False)
    assert service.run().counts(7, 16)["answered"] >= 0.9 * 9 * service.capacity


def test_those_who_outlast_the_ones_who_hang_up_are_served_only_while_there_is_time():
    service = Service(**SERVICES["several devices"], timeout=3)
    service.load(2, 0, 20, 3, says_so=True)
    service.load(6, 0, 20, 1, says_so=False)
    assert service.run().counts(10, 20)["answered"] >= 0.9 * 10 * service.capacity


def test_a_few_who_hang_up_change_nothing_for_callers_with_a_time_out():
    service = Service(**SERVICES["a GPU"], timeout=1)
    service.load(3, 0, 10, 1, says_so=True)
    service.load(0.3, 0, 10, 0.2, says_so=False)
    counts = service.run().counts(3, 10)
    assert counts["answered"] >= 0.9 * 7 * service.capacity
    assert counts["gone"] <= 0.05 * counts["refused"]


def test_answers_leave_a_slow_loop_the_time_to_pass_them_on():
    service = OnASlowLoop(fixed=0.04, each_row=0.002, size=32)
    service.load(4, 0, 10, 1, says_so=False)
    assert service.run().in_time >= 0.9 * 6 * service.capacity


@both_callers
def test_a_burst_is_absorbed_in_order(says_so):
    service = Service(**SERVICES["a GPU"])
    service.load(0.3, 0, 2, 1, says_so)
    for _ in range(100):
        service.at(2, service.arrive, 1, says_so)
    assert service.run().counts().keys() == {"answered"}
    assert (order := [each.number for each in service.outcomes]) == sorted(order)


@services
def test_callers_who_are_content_to_wait_are_served_during_an_overload(kind):
    service, patient = Service(**SERVICES[kind]), []
    service.load(3, 0, 20, 1, says_so=False)

    def arrive_patiently():
        patient.append(Arrival(next(service.serials), service.now))
        service.policy.offer(patient[-1], service.now)

    for tenth in range(0, 150, 5):
        service.at(tenth / 10, arrive_patiently)
    service.run()
    assert all(service.outcomes[each][1] - each.at < 4 for each in patient)
    assert service.counts(6, 20)["answered"] >= 0.85 * 14 * service.capacity


def test_a_few_who_hang_up_change_nothing_for_a_long_queue():
    service = Service(**SERVICES["a GPU"])
    service.load(2, 0, 5, math.inf, says_so=False)
    service.load(0.2, 0, 5, 0.06, says_so=False)
    waited = [each.number for each, (name, _) in service.run().outcomes.items() if name != "gone"]
    assert service.now < 1.05 * len(waited) / service.capacity
    assert waited[200:] == sorted(waited[200:])


@both_callers
def test_callers_in_too_much_of_a_hurry_take_nothing_from_the_others(says_so):
    service = Service(fixed=0.2, each_row=0.01)
    service.load(0.6, 0, 30, 4, says_so)
    service.load(0.9, 0, 30, 0.1, says_so)
    assert service.run().counts(6, 30)["answered"] >= 0.9 * 0.6 * 24 * service.capacity


def test_a_model_that_was_slow_once_is_tried_again():
    service = Service(fixed=3, each_row=0)
    service.load(4, 0, 40, 1, says_so=True)
    service.at(10, setattr, service, "fixed", 0.05)
    assert service.run().counts(20).keys() == {"answered"}


def test_a_batch_that_would_be_late_as_a_whole_is_cut():
    policy = Admission(32, 1, 100)
    for rows in 1, 1, 2, 4:
        policy.times.learn(rows, 0.1 * rows)
    arrivals = [Arrival(number, 0, 1) for number in range(32)]
    assert policy.rows_in_time(arrivals, 0) == 8 and policy.rows_in_time(arrivals[:10], 0) == 10


def test_a_burst_after_lone_requests_is_not_taken_to_cost_one_call():
    times = CallTimes(is_warm=True)
    times.learn(1, 0.1)
    assert times.most_rows(1.5) <= 5


def test_one_slow_record_changes_no_estimate():
    usual = UsualSeconds()
    for seconds in 0.001, 4:
        usual.add(seconds)
    assert float(usual) == 0.001


def test_one_slow_call_changes_no_estimate():
    times = CallTimes()
    for rows, seconds in [(1, 9), (1, 0.02), (4, 0.05), (2, 5), (8, 0.09), (3, 0.04)]:
        times.learn(rows, seconds)
    assert times.seconds(16) == pytest.approx(0.17)
    assert times.most_rows(1) in (32, 33) and times.most_rows(math.inf) == math.inf
