"""`streamdedup run`."""

import faulthandler
import signal
import threading
from contextlib import ExitStack

from streamdedup.api.settings import ApiSettings
from streamdedup.cli.memory import collect_seldom, share_one_heap
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.settings import LogSettings, MonitorSettings
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, ServiceSettings, TopicSettings
from streamdedup.stories.settings import StorySettings


def run(
    app: AppSettings,
    topics: TopicSettings,
    service: ServiceSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
    api: ApiSettings,
    monitoring: MonitorSettings,
    logs: LogSettings,
) -> None:
    """Route each message of the input topics to `unique` or `duplicate`, exactly once.

    Start the same command again, with a --state and --metrics-port of its own, for a warm standby.
    """
    share_one_heap()
    stop = stop_on_signals()

    from streamdedup.api.shards import Shards
    from streamdedup.kafka.settings import read_properties, secrets_in
    from streamdedup.monitor.logs import configure_logging
    from streamdedup.monitor.monitor import Monitor
    from streamdedup.service.service import Service

    secrets = list(secrets_in({**feed.registry_option, **read_properties(app)}, app))
    secrets += filter(None, [api.read_token(), api.read_write_token()])
    configure_logging(logs, secrets)
    monitor, shards = Monitor(monitoring, app.app_id, service.role, match.method), Shards()
    runner = Service(AppConfig(app, topics, service, feed, match, index, stories), monitor, shards)
    with ExitStack() as stack:
        stack.enter_context(monitor)
        if api.api_port is not None:
            from streamdedup.api.server import ApiServer  # The web framework is slow to load.

            stack.enter_context(ApiServer(api, feed, shards, monitor))
        collect_seldom()
        runner.run(stop)


def stop_on_signals(longest_stop: float = 25) -> threading.Event:
    """Returns an event that SIGINT and SIGTERM set. `longest_stop` seconds after it is set, the process is ended.

    A Kafka client can hang while it is destroyed. The process then ends as in a crash, which is safe.
    """
    stop = threading.Event()

    def end_in_time() -> None:
        stop.wait()
        faulthandler.dump_traceback_later(longest_stop, exit=True)  # Process 1 would ignore an alarm signal.

    for number in (signal.SIGINT, signal.SIGTERM):
        # In a thread of its own: the handler may interrupt this one while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    threading.Thread(target=end_in_time, daemon=True).start()
    return stop
