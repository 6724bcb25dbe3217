"""Whether `run` stays fast and small through a long backlog, in which nothing expires.

python -m benchmarks.long_run [CORPUS.jsonl.gz ...] [--counts 100000 1500000 5000000]

One process reads the whole backlog. At each count it gives the mean rate since the start, and the peak memory so far.
The input, the outputs, the changelog and the index together take about three times the messages' size on disk.
"""

import itertools
import time

from benchmarks.corpus import load
from benchmarks.kafka_rig import corpus_parser, logged_at, messages, open_rig
from benchmarks.timing import peak_memory


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[100_000, 1_500_000, 5_000_000])
    arguments = parser.parse_args()
    with open_rig() as rig:
        topic = rig.cluster.create_topic(rig.name(), partitions=4)
        rig.cluster.produce(topic, itertools.islice(messages(load(arguments.corpus)), arguments.counts[-1]))
        owner = rig.start(rig.name(), topic)
        started, rates = logged_at(owner, "is the owner"), []
        for count in arguments.counts:
            while (done := owner.metric("streamdedup_messages_total")) < count:
                time.sleep(0.5)
            rates.append(done / (owner.metric("streamdedup_last_commit_timestamp_seconds") - started))
            rate = f"{rates[-1]:,.0f} a second, {rates[-1] / rates[0]:.2f} of the first"
            print(f"{done:>10,.0f} messages: {rate}; peak memory {peak_memory(owner.popen.pid) >> 20} MB", flush=True)


if __name__ == "__main__":
    main()
