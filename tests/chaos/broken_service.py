"""`streamdedup` with its commit order broken: outputs commit first, and the checkpoint a moment later."""

import time

from streamdedup.cli.app import main
from streamdedup.service.state.changelog import Changelog

append_to_same_transaction = Changelog.append


def append_to_later_transaction(changelog, transactions, *arguments):
    transactions.commit()
    time.sleep(0.4)
    transactions.begin()
    append_to_same_transaction(changelog, transactions, *arguments)


if __name__ == "__main__":
    Changelog.append = append_to_later_transaction
    main()
