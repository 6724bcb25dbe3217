"""What a caller can cost is bounded."""

import gzip
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest

from streamdedup.api.limits import ApiLimits
from streamdedup.api.refusals import RefusalError
from streamdedup.api.shards import Shards
from streamdedup.web.server import Pacer
from tests.api.served import SAMPLES, Shard, serving
from tests.support.waiting import wait_for

POST = b"POST /v1/check HTTP/1.1\r\nHost: localhost\r\n"


def connect(api, first_bytes):
    connection = socket.create_connection(("127.0.0.1", api.port), timeout=30)
    connection.sendall(first_bytes)
    return connection


def refusal_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())["error"]


@contextmanager
def index_held_up(api):
    """Makes each question wait at the shard. Gives a semaphore that counts those that have got there."""
    arrived, released = threading.Semaphore(0), threading.Event()

    def wait():
        arrived.release()
        released.wait(60)

    api.shards[0].why_behind = wait
    try:
        yield arrived
    finally:
        released.set()


def test_a_large_body_is_refused_unread_whether_or_not_its_length_is_given():
    with serving(limits=ApiLimits(body_bytes=1000)) as api:
        for rest in (b"Content-Length: 1001\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n3e9\r\n" + b"x" * 1001):
            with connect(api, POST + rest) as connection:
                assert refusal_on(connection) == (413, "too-large")
        for headers in ({}, {"Connection": "close"}):  # Python's urllib sends the latter.
            assert api.ask("/v1/check", b"x" * 20_000_000, headers).refusal == (413, "too-large")
        assert api.ask("/v1/check", b"x" * 1000).status == 200


def test_bodies_in_hand_share_a_limit_and_give_it_back():
    with serving(limits=ApiLimits(bytes_in_hand=1000)) as api:
        with connect(api, POST + b"Content-Length: 900\r\n\r\n" + b"x" * 800):
            wait_for(lambda: api.ask("/v1/check", b"x" * 300).body.get("error") == "busy", "a refusal")
        wait_for(lambda: api.ask("/v1/check", b"x" * 1000).status == 200, "an answer")


def test_a_slow_body_is_refused_and_slow_headers_are_cut():
    with (
        serving(limits=ApiLimits(body_seconds=0.05)) as api,
        connect(api, POST + b"Content-Length: 9\r\n\r\nx") as slow,
    ):
        assert refusal_on(slow) == (408, "too-slow")
    with serving(limits=ApiLimits(connection_seconds=0.2)) as api, connect(api, POST + b"X-Slow: ") as slow:

        def is_cut():
            try:
                slow.sendall(b"x")
            except ConnectionError:
                return True

        wait_for(is_cut, "the connection to be cut", timeout=20)


def test_idle_connections_give_way_to_a_question():
    with serving(limits=ApiLimits(connections=4)) as api, ExitStack() as stack:
        idle = [stack.enter_context(connect(api, b"")) for _ in range(10)]
        assert api.ask("/v1/check", b"text").status == 200
        assert [refusal_on(connection) for connection in idle[:7]] == [(503, "busy")] * 7


def test_questions_past_the_queue_or_past_their_time_get_a_503():
    with serving(limits=ApiLimits(questions_in_hand=1)) as api, ThreadPoolExecutor(1) as thread:
        with index_held_up(api) as arrived:
            first = thread.submit(api.ask, "/v1/documents?id=x")
            assert arrived.acquire(timeout=60)
            assert api.ask("/v1/check", b"text").refusal == (503, "busy")
        assert first.result().status == 404
    with serving(limits=ApiLimits(answer_seconds=0.05)) as api, index_held_up(api):
        assert "no answer within" in api.ask("/v1/check", b"text").body["message"]


def test_questions_that_wait_together_each_get_their_own_answer_while_a_page_passes_them():
    bodies = [SAMPLES["en-2"], b'[{"cut', [SAMPLES["zh-1"], SAMPLES["en-3"]], SAMPLES["en-9"], SAMPLES["en-7"]]
    with serving() as api, ThreadPoolExecutor(10) as threads:
        api.feed(SAMPLES["en-1"])
        alone = [api.ask("/v1/check", body).body for body in bodies]
        with index_held_up(api) as arrived:
            threads.submit(api.ask, "/v1/documents?id=x")
            assert arrived.acquire(timeout=60)
            together = [threads.submit(api.ask, "/v1/check", body) for body in bodies]
            threads.submit(api.ask, "/v1/check", SAMPLES["en-4"])
            assert arrived.acquire(timeout=60)
            assert not any(each.done() for each in together)
        assert [each.result().body for each in together] == alone


def test_small_bodies_that_inflate_are_judged_one_at_a_time_however_they_arrive(monkeypatch):
    body = gzip.compress(b"many words " * 100_000)
    with serving() as api, ThreadPoolExecutor(6) as threads:
        engine, sizes = api.shards[0].engine, []
        monkeypatch.setattr(engine, "query", lambda asked, query=engine.query: sizes.append(len(asked)) or query(asked))
        assert set(threads.map(lambda _: api.ask("/v1/check", body).status, range(6))) == {200}
    assert sizes == [1] * 6


def test_an_engine_is_not_given_back_while_a_question_uses_it():
    shards, offer_ended = Shards(), threading.Event()
    with ExitStack() as offer, ThreadPoolExecutor(1) as thread:
        offer.enter_context(shards.offer(0, Shard("an engine")))
        with shards.borrow(0):
            thread.submit(lambda: (offer.close(), offer_ended.set()))

            def is_withdrawn():
                with suppress(RefusalError), shards.borrow(0):
                    return False
                return True

            wait_for(is_withdrawn, "new questions to be refused")
            assert not offer_ended.is_set()
        assert offer_ended.wait(60)


@pytest.mark.parametrize(("gap", "share_of_time_paused"), [(0, 0.75), (0.004, 0)])
def test_a_flood_is_held_to_its_share_and_a_lighter_load_never_waits(gap, share_of_time_paused):
    time = SimpleNamespace(wall=0.0, cpu=0.0, paused=0.0)

    def sleep(seconds):
        time.wall += seconds
        time.paused += seconds

    pacer = Pacer(0.25, lambda: time.wall, lambda: time.cpu, sleep)
    for _ in range(20_000):
        time.cpu += 0.001
        time.wall += 0.001 + gap
        pacer.pace()
    assert time.paused / time.wall == pytest.approx(share_of_time_paused, abs=0.01)
