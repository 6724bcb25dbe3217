"""`streamdedup run`."""

import faulthandler
import signal
import threading

from streamdedup.cli.memory import collect_seldom, share_one_heap
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.settings import LogSettings, MonitorSettings
from streamdedup.service.names import AppSettings
from streamdedup.service.settings import ServiceSettings, TopicSettings

_LONGEST_STOP_SECONDS = 25


def run(
    cluster: AppSettings,
    topics: TopicSettings,
    service: ServiceSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    monitoring: MonitorSettings,
    logs: LogSettings,
) -> None:
    """Route each message of the input topics to `unique` or `duplicate`, exactly once.

    Start the same command again, with a --state and --metrics-port of its own, for a warm standby.
    """
    share_one_heap()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # In a thread of its own: the handler may interrupt this one while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    threading.Thread(target=_end_in_time, args=(stop,), daemon=True).start()

    from streamdedup.kafka.properties import read_properties, secrets_in
    from streamdedup.monitor.logs import configure_logging
    from streamdedup.monitor.monitor import Monitor
    from streamdedup.service.service import Service

    configure_logging(logs, secrets_in({**feed.registry_option, **read_properties(cluster)}, cluster))
    monitor = Monitor(monitoring, cluster.app_id, service.role, match.method)
    runner = Service(cluster, topics, service, feed, match, index, monitor)
    collect_seldom()
    with monitor:
        runner.run(stop)


def _end_in_time(stop: threading.Event) -> None:
    """A Kafka client can hang while it is destroyed. The process then ends as in a crash: safely."""
    stop.wait()
    faulthandler.dump_traceback_later(_LONGEST_STOP_SECONDS, exit=True)  # Process 1 would ignore an alarm signal.
