"""The demo's steps: route the samples, show what went where, and perhaps keep a feed running."""

import itertools
import math
import random
import time

from rich.console import Console

from streamdedup.demo import view
from streamdedup.demo.embedded import INPUT_TOPIC, EmbeddedService
from streamdedup.demo.samples import developing_story, endless_feed, sample_feed

_SECONDS_BETWEEN_BURSTS = 0.2


def show_samples(console: Console, service: EmbeddedService) -> None:
    """Sends the samples to a running service, and blocks until they have come out."""
    story_feed, other_feed = developing_story(), sample_feed()
    feed = [*story_feed, *other_feed]  # The story's messages are dated earlier.
    service.send(feed)
    console.print(f"Sent {len(feed)} made-up messages to the topic `{INPUT_TOPIC}` on an embedded Kafka broker.")
    with console.status("Running the service (a first run compiles its kernels)"):
        routed = service.read_outputs(len(feed))
    view.show_verdicts(console, other_feed, routed)

    # A method that finds no updates makes several stories of these, so follow the first report's.
    story = routed[story_feed[0]["id"]].dedup["story"]
    members = [message for message in story_feed if routed[message["id"]].dedup["story"] == story]
    view.show_story(console, story_feed, routed, service.read_story(story, len(members)))


def feed_forever(service: EmbeddedService) -> None:
    """Sends about 50 messages a second, in slow waves."""
    chance = random.Random()
    messages = endless_feed(chance)
    for step in itertools.count():
        service.raise_if_failed()
        burst = 10 + 4 * math.sin(step / 50) + chance.uniform(-4, 4)
        service.send(itertools.islice(messages, round(burst)))
        time.sleep(_SECONDS_BETWEEN_BURSTS)
