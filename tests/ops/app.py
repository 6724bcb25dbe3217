"""An app of a test's own on a shared broker, and the bundled stories to feed it."""

import json
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta

from confluent_kafka import OFFSET_END, TopicPartition

from streamdedup.demo.samples import sample_feed
from tests.service.app import Running
from tests.support.cluster import Cluster, headers_of, unique_name
from tests.support.process import call_command
from tests.support.waiting import wait_for

STORIES = {message["id"]: message for message in sample_feed()}


class App:
    """Its topics do not start with its id, so that ACLs for the id's prefix do not cover them."""

    def __init__(
        self, cluster: Cluster, partitions: int = 1, address: str | None = None, config=None, name="app", replicas=-1
    ) -> None:
        self.cluster, self.address = cluster, address or cluster.address
        self.id = unique_name(name)
        self.input = cluster.create_topic(f"in-{self.id}", partitions, config, replicas)
        self.unique, self.duplicate, self.dead = self.outputs = [f"{each}-{self.id}" for each in ("uni", "dup", "dead")]
        self.stories, self.changelog = f"stories-{self.id}", f"{self.id}-changelog"
        self.connection = ["-b", self.address, "--app-id", self.id]
        self.settings = [
            *("--input", self.input, "--unique-topic", self.unique),
            *("--duplicate-topic", self.duplicate, "--dead-letter-topic", self.dead),
        ]
        self._running: list[Running] = []

    @property
    def flags(self) -> list[str]:
        return [*self.connection, *self.settings]

    def start(self, **settings) -> Running:
        """Runs the service in this process. `settings` are fields of any of the settings classes."""
        defaults = {
            "bootstrap_servers": (self.address,),
            "app_id": self.id,
            "inputs": (self.input,),
            "unique_topic": self.unique,
            "duplicate_topic": self.duplicate,
            "dead_letter_topic": self.dead,
            "failover_timeout": timedelta(seconds=10),
        }
        self._running.append(Running(**defaults | settings))
        return self._running[-1]

    def send(self, *messages: object, **fields: object) -> None:
        self.cluster.produce(self.input, messages, **fields)

    def read(self, at_least: int):
        """The outputs, once they hold so many messages. Fails at once if the service does."""

        def look():
            assert [running.error for running in self._running if running.error] == []
            messages = list(self.cluster.stream(*self.outputs))
            return messages if len(messages) >= at_least else None

        return wait_for(look, f"{at_least} messages in the outputs", pause=0.2)

    def verdicts(self, at_least: int) -> dict[str, str]:
        """By id: the id of a duplicate's original, or else the verdict."""
        headers = map(headers_of, self.read(at_least))
        return {each["dedup-id"]: each.get("dedup-duplicate-of", each["dedup-verdict"]) for each in headers}

    def story_records(self) -> dict[str, dict]:
        """The story topic as compaction would leave it."""
        latest = {message.key().decode(): message.value() for message in self.cluster.read(self.stories)}
        return {story: json.loads(value) for story, value in latest.items() if value is not None}

    def command(self, name: str, *arguments: object, status: int = 0, env: dict[str, str] | None = None) -> str:
        """Both output streams of a command that ends with `status`, with runs of white space made one blank."""
        done = call_command(name, *self.flags, *arguments, env=env)
        output = done.stdout + done.stderr
        assert done.returncode == status and "Traceback" not in output, output
        return " ".join(output.split())

    def trim(self, topic: str) -> None:
        """Deletes all its records, as retention would."""
        ends = [TopicPartition(topic, number, OFFSET_END) for number in self.cluster.partitions(topic)]
        for request in self.cluster.admin.delete_records(ends).values():
            request.result(60)

    def close(self) -> None:
        """Deletes its topics too, which keeps the shared broker quick."""
        for running in self._running:
            running.close()
        for prefix in (self.id, self.input, self.stories, *self.outputs):
            self.cluster.delete_topics(prefix)


@contextmanager
def apps_on(cluster: Cluster):
    """Gives a function that takes the options of `App`. The apps are closed at the end."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(App(cluster, **options)))


def write_history(directory, records):
    path = directory / "history.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
