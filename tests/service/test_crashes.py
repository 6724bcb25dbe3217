"""Real processes, killed and frozen in the middle of a commit."""

import random
import signal

from tests.service.app import copies, stories, story
from tests.service.dying import STEPS
from tests.support.cluster import headers_of

DYING = ("-m", "tests.service.dying")


def test_a_kill_at_each_step_of_the_commit_loses_and_doubles_nothing(bare_app, launch):
    app, chance = bare_app.create_input(partitions=3), random.Random(1)
    numbers = [chance.randrange(150) for _ in range(400)]
    for partition in range(3):
        app.send(
            [story(number, f"{at}") for at, number in enumerate(numbers) if at % 3 == partition], partition=partition
        )

    for step in STEPS:
        process = launch(*app.command(), "--batch-size", 20, env={"DIE_AT": f"{step}:2"}, entry=DYING)
        assert process.wait_exit() == -signal.SIGKILL
        assert f"struck at {step}" in process.output
        if step == "offsets":
            app.wipe()
    app.start()

    assert app.check_invariants() == {"unique": len(set(numbers)), "duplicate": len(numbers) - len(set(numbers))}
    for headers in map(headers_of, app.read(len(numbers))):
        assert headers.get("dedup-original-source") != headers["dedup-source"]


def test_an_owner_frozen_with_a_transaction_open_does_no_harm_when_it_wakes(app, launch):
    frozen = launch(*app.command("first"), env={"DIE_AT": "offsets:1", "DIE_BY": "SIGSTOP"}, entry=DYING)
    frozen.wait_log("is the owner")
    standby = app.start("second").wait_state("standby")

    app.send(stories(range(50)))
    frozen.wait_log("struck at")
    app.read(50)
    frozen.thaw()
    frozen.wait_log("fenced")
    frozen.wait_until(lambda: frozen.metric("streamdedup_state", state="standby"), "it to stand by")
    standby.stop()
    app.send(copies(range(50)))

    assert app.check_invariants() == {"unique": 50, "duplicate": 50}
    assert frozen.metric("streamdedup_transactions_total", outcome="aborted") == 1
    assert frozen.stop() == 0


def test_a_worker_killed_with_a_transaction_open_is_replaced(bare_app, launch):
    app = bare_app.create_input(partitions=2)
    app.start(role="decide", shards=1)
    app.send([*stories(range(60)), *copies(range(60))])

    dying = launch(
        *app.command(), "--role", "fingerprint", "--batch-size", 20, env={"DIE_AT": "offsets:2"}, entry=DYING
    )
    assert dying.wait_exit() == -signal.SIGKILL
    app.start(role="fingerprint")

    assert app.check_invariants() == {"unique": 60, "duplicate": 60}
