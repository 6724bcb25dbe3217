"""Waiting for the answers to admin requests."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaException
from confluent_kafka.admin import ClusterMetadata

from streamdedup.kafka.background import in_background
from streamdedup.kafka.clients import Clients
from streamdedup.kafka.failures import RetriableError, StoppedError, broker_error

Subject = TypeVar("Subject")

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 5  # After its own timeout, by when a request should have failed by itself.


class Admin:
    """An `AdminClient` whose requests end in time, and raise `StoppedError` once `stop` is set. Thread-safe.

    `known_topic` is any topic that exists. Its metadata is fetched to wake a request that is slow.
    """

    def __init__(self, clients: Clients, stop: threading.Event, timeout: float) -> None:
        self.client = clients.admin()
        self.known_topic: str | None = None
        self._stop, self._timeout = stop, timeout

    def results(
        self, requests: Mapping[Subject, Future[Any]], doing: str, ignoring: int | None = None
    ) -> dict[Subject, Any]:
        """Waits for each request, and leaves out those that fail with the error code `ignoring`.

        Any other failure raises a `BrokerError` that says "cannot `doing` SUBJECT".
        """
        # Waits are counted rather than timed, so that time spent frozen is not held against a request.
        most_waits = int((self._timeout + _GRACE_SECONDS) / _POLL_SECONDS)
        results = {}
        for subject, request in requests.items():
            if not any(self.wait_briefly(request) for _ in range(most_waits)):
                raise RetriableError(f"cannot {doing} {subject}: no answer")
            try:
                results[subject] = request.result()
            except KafkaException as error:
                if error.args[0].code() != ignoring:
                    raise broker_error(error.args[0], f"{doing} {subject}") from None
        return results

    def result(self, request: Future[Any], doing: str, subject: str) -> Any:
        """Does as `results` for one request."""
        return self.results({subject: request}, doing)[subject]

    def request_metadata(self, timeout: float) -> Future[ClusterMetadata]:
        """Asks for the cluster's id and its brokers.

        `describe_cluster` would too, but librdkafka aborts the process if the answer lists no brokers, as it can
        while the only one restarts.
        """
        return in_background(lambda: self.client.list_topics(self.known_topic, timeout=timeout))

    def wait_briefly(self, request: Future[Any]) -> bool:
        """Blocks for up to a second, and says whether the request is done."""
        if self._stop.is_set():
            raise StoppedError
        is_done = bool(wait([request], timeout=_POLL_SECONDS).done)
        if not is_done:  # It may be meant for a broker that has gone, and librdkafka would not look for another.
            with suppress(KafkaException):
                self.client.list_topics(self.known_topic, timeout=_POLL_SECONDS)
        self.client.poll(0)
        return is_done
