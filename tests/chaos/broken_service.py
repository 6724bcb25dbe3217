"""`streamdedup` with its commit order broken: outputs commit first, and the checkpoint and offsets a moment later."""

import time

from streamdedup.cli.app import main
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.state.changelog import Changelog

append_to_same_transaction, send_offsets = Changelog.append, TransactionalProducer.send_offsets
held_offsets = []


def append_to_later_transaction(changelog, producer, *arguments):
    producer.commit()
    time.sleep(0.4)
    producer.begin()
    while held_offsets:
        send_offsets(producer, held_offsets.pop())
    append_to_same_transaction(changelog, producer, *arguments)


if __name__ == "__main__":
    Changelog.append = append_to_later_transaction
    TransactionalProducer.send_offsets = lambda _, offsets: held_offsets.append(offsets)
    main()
