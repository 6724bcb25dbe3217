"""How long output pauses, at default settings, when the owner is ended or frozen and a standby takes over.

python -m benchmarks.takeover [CORPUS.jsonl.gz ...]
"""

import itertools
import signal
import time

from benchmarks.corpus import load
from benchmarks.kafka_rig import SteadyFeed, corpus_parser, messages, open_rig

SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP)


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="for each signal")
    arguments = parser.parse_args()
    values = messages(load(arguments.corpus))

    with open_rig() as rig:
        app, topic = rig.name(), rig.cluster.create_topic(rig.name(), partitions=4)
        owner = rig.start(app, topic)
        owner.wait_log("is the owner")
        feed = SteadyFeed(rig, app, topic, values, rate=500)
        for number in SIGNALS:
            pauses = []
            for _ in range(arguments.rounds):
                standby = rig.start(app, topic).wait_ready()
                time.sleep(2)  # For it to join the group.
                seen = len(feed.journeys) - 1
                owner.popen.send_signal(number)
                standby.wait_until(lambda new=standby: new.metric("streamdedup_messages_total"), "its first output")
                time.sleep(1)
                arrivals = [arrived for _, arrived in feed.journeys[seen:]]
                pauses.append(max(later - earlier for earlier, later in itertools.pairwise(arrivals)))
                owner.kill()
                owner = standby
            print(f"{number.name}: output paused for {', '.join(f'{each:.1f}' for each in pauses)} s", flush=True)
        print(f"{len(feed.finish(owner)):,} messages sent, and as many read")


if __name__ == "__main__":
    main()
