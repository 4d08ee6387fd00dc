"""Workers that come, go, stall and die."""

import json
import signal

from tests.faults.deployment import SESSION_S, wait_for
from tests.faults.events import crowd, daily, event
from tests.faults.results import DAY_LEVEL, assert_same, standing

EVERY_OUTPUT = (*DAY_LEVEL, "next-action")


def shares(feed, count):
    size = -(-len(feed.lines) // count)
    return (feed.lines[start : start + size] for start in range(0, len(feed.lines), size))


def test_one_to_three_to_one_workers_on_one_partition_reach_no_lag(deploy, feed):
    deployment, parts = deploy(feed.settings), shares(feed, 5)
    deployment.produce(next(parts))
    first = deployment.start()
    deployment.catch_up()
    second, _ = deployment.start(), deployment.start()
    deployment.produce(next(parts))
    deployment.settle()
    for worker in (first, second):
        deployment.produce(next(parts))
        deployment.stop(worker)
    deployment.produce(next(parts))

    assert_same(deployment.results(feed), feed.clean, EVERY_OUTPUT)
    deployment.await_no_lag()
    status = json.loads(deployment.cli("status", "--json").stdout)
    assert (status["healthy"], status["lag"]) == (True, 0)
    assert status["input"] == vars(feed.clean.ledger.tally())


def test_a_worker_suspended_past_its_session_is_fenced_and_rejoins(deploy, feed):
    deployment, parts = deploy(feed.settings), shares(feed, 3)
    zombie = deployment.start()
    deployment.produce(next(parts))
    deployment.catch_up()
    deployment.set_trap("hold", "copied")
    deployment.produce(next(parts))
    deployment.wait((deployment.folder / "held").exists, "a commit to be held back")
    zombie.send_signal(signal.SIGSTOP)
    (deployment.folder / "held").unlink()
    heir = deployment.start()
    deployment.produce(next(parts))
    deployment.wait(lambda: deployment.owner() is deployment.owner("live") is heir, "a takeover")

    zombie.send_signal(signal.SIGCONT)
    deployment.logged(zombie, "was changed by another process")
    deployment.stop(heir)
    deployment.settle()
    assert_same(deployment.results(feed), feed.clean, EVERY_OUTPUT)


def test_long_work_causes_no_rebalance_and_a_handover_has_a_deadline(deploy):
    deployment = deploy()
    stuck = deployment.start()
    deployment.settle()
    deployment.set_trap("hold", "daily-reading")
    assignments, day = stuck.log.count("Holding slots"), 0
    started_us = deployment.position("live").committed_at_us
    while deployment.position("live").committed_at_us < started_us + 2 * SESSION_S * 10**6:
        deployment.produce(daily(crowd(5), [day := day + 1]))
        deployment.wait(lambda: deployment.ledger("live").read == deployment.sent, "next actions")
    assert deployment.ledger("daily").read == 0
    assert stuck.log.count("Holding slots") == assignments
    assert stuck.log.count("router: reading") == 1

    deployment.start()
    deployment.stop(stuck)
    assert (deployment.folder / "held").exists()
    deployment.catch_up()
    assert deployment.ledger().accepted == deployment.sent


def test_a_held_event_is_applied_once_though_later_ones_finished_before_a_kill(deploy):
    deployment = deploy()
    worker = deployment.start()
    deployment.set_trap("hold", "daily-reading")
    deployment.produce([event("held", 0)])
    deployment.wait((deployment.folder / "held").exists, "the event to be held")
    deployment.produce(daily(crowd(5), [1, 2]))
    deployment.wait(lambda: deployment.ledger("live").read == deployment.sent, "later events")
    deployment.await_no_lag()
    deployment.stop(worker, signal.SIGKILL)

    deployment.start()
    deployment.catch_up()
    features = wait_for(lambda: deployment.features("held"), "features")
    assert [record["behaviors"]["gym"][0] for record in features] == [1]
    assert deployment.ledger().accepted == deployment.sent


def test_sigterm_commits_all_so_that_nothing_is_published_twice(deploy, feed):
    deployment = deploy(feed.settings)
    for part in shares(feed, 2):
        published = len(deployment.messages("next-action")) if deployment.sent else 0
        worker = deployment.start()
        deployment.settle()
        deployment.produce(part)
        deployment.wait(lambda n=published: len(deployment.messages("next-action")) > n, "work")
        deployment.stop(worker)
        assert worker.log.endswith("Stopped\n")
        assert deployment.position().owner is deployment.position("live").owner is None
    messages = deployment.messages("next-action")
    assert len(messages) == len(standing(messages)) == deployment.ledger("live").accepted
    assert "nothing is running" in deployment.cli("status", check=False).stdout


def test_workers_keep_to_their_roles(deploy, feed):
    deployment = deploy(feed.settings, partitions=2, live_readers=2)
    deployment.produce(feed.lines)
    router, live = deployment.start("--role", "router"), deployment.start("--role", "live")
    deployment.wait(lambda: deployment.ledger("live-1").read == deployment.sent, "next actions")
    assert deployment.ledger("daily").read == 0

    daily_worker = deployment.start("--role", "daily")
    assert_same(deployment.results(feed), feed.clean)
    assert (router.slots, live.slots, daily_worker.slots) == (None, {"live", "live-1"}, {"daily"})
    assert "router" not in live.log + daily_worker.log
    both = deployment.start("--role", "live", "--role", "daily")
    deployment.wait(lambda: both.slots, "a share of the slots")
    deployment.stop(router)
    deployment.settle()
