"""An app of a test's own on a shared broker, and the bundled stories to feed it."""

from confluent_kafka import OFFSET_END, TopicPartition

from streamdedup.demo.samples import sample_feed
from tests.support.cluster import Cluster, unique_name
from tests.support.process import run_command

STORIES = {message["id"]: message for message in sample_feed()}


class App:
    """Its topics do not start with its id, so that ACLs for the id's prefix do not cover them."""

    def __init__(self, cluster: Cluster, partitions: int = 1, address: str | None = None, config=None) -> None:
        self.cluster = cluster
        self.id = unique_name("app")
        self.input = cluster.create_topic(f"in-{self.id}", partitions, config)
        self.unique, self.duplicate, self.dead = self.outputs = [f"{each}-{self.id}" for each in ("uni", "dup", "dead")]
        self.flags = [
            *("-b", address or cluster.address, "--app-id", self.id, "--input", self.input),
            *("--unique-topic", self.unique, "--duplicate-topic", self.duplicate, "--dead-letter-topic", self.dead),
        ]

    def send(self, *messages: object, **fields: object) -> None:
        self.cluster.produce(self.input, messages, **fields)

    def read(self, at_least: int):
        return self.cluster.read(*self.outputs, at_least=at_least)

    def command(self, name: str, *arguments: object, status: int = 0, env: dict[str, str] | None = None) -> str:
        """Both output streams of a command that ends with `status`, with runs of white space made one blank."""
        done = run_command(name, *self.flags, *arguments, env=env)
        output = done.stdout + done.stderr
        assert done.returncode == status and "Traceback" not in output, output
        return " ".join(output.split())

    def trim_input(self) -> None:
        """As retention would."""
        ends = [TopicPartition(self.input, number, OFFSET_END) for number in self.cluster.partitions(self.input)]
        for request in self.cluster.admin.delete_records(ends).values():
            request.result(60)
