"""`streamdedup` with its commit order broken: outputs commit first, and the changelog and offsets a moment later."""

import time
from functools import partial

from streamdedup.cli.app import main
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.state.changelog import Changelog

append_checkpoint, held_calls = Changelog.append_checkpoint, []


def held(method):
    return lambda *arguments: held_calls.append(partial(method, *arguments))


def append_to_later_transaction(changelog, producer, checkpoint):
    producer.commit()
    time.sleep(0.4)
    producer.begin()
    while held_calls:
        held_calls.pop(0)()
    append_checkpoint(changelog, producer, checkpoint)


if __name__ == "__main__":
    Changelog.append = held(Changelog.append)
    TransactionalProducer.send_offsets = held(TransactionalProducer.send_offsets)
    Changelog.append_checkpoint = append_to_later_transaction
    main()
