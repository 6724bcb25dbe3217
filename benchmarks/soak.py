"""Disk, memory and changelog length of `run` over many windows of a feed whose timestamps move quickly.

python -m benchmarks.soak [CORPUS.jsonl.gz ...]
"""

import itertools
import time

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.corpus import load
from benchmarks.kafka_rig import corpus_parser, messages, open_rig

HOUR_MS = 3_600_000


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--windows", type=int, default=12)
    parser.add_argument("--messages", type=int, default=30_000, help="in each window")
    arguments = parser.parse_args()
    values, count = messages(load(arguments.corpus)), arguments.messages
    first_time = int(time.time() * 1000) - arguments.windows * HOUR_MS

    with open_rig() as rig:
        app, topic = rig.name(), rig.cluster.create_topic(rig.name(), partitions=4)
        # Little memory, so that the caches are full from the first windows on.
        owner = rig.start(app, topic, "--window", "1h", "--memory", "32MB", "--upkeep-interval", "1s")
        producer, watcher = Producer(rig.cluster.config), Consumer({**rig.cluster.config, "group.id": rig.name()})
        print("window  documents  index MB  memory MB  changelog offsets")
        for window in range(arguments.windows):
            for at, value in enumerate(itertools.islice(values, count), start=window * count):
                producer.produce(topic, value, timestamp=first_time + at * HOUR_MS // count)
                if at % 10_000 == 0:
                    producer.flush(60)
            producer.flush(60)
            sent = (window + 1) * count
            owner.wait_until(lambda sent=sent: owner.metric("streamdedup_messages_total") == sent, "the window", 3600)
            time.sleep(3)  # For the next trim, and the index's figures.
            start, end = watcher.get_watermark_offsets(TopicPartition(f"{app}-changelog", 0), timeout=60)
            documents = owner.metric("streamdedup_index_documents")
            disk, memory = owner.metric("streamdedup_index_disk_bytes"), owner.metric("process_resident_memory_bytes")
            print(
                f"{window + 1:6}{documents:11,.0f}{disk / 1e6:10.0f}{memory / 1e6:11.0f}{end - start:19,}", flush=True
            )
        watcher.close()


if __name__ == "__main__":
    main()
