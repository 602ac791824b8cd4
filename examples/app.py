"""An app that embeds the runtime: it routes tickets, and leaves the doubtful ones to a person.

toolkit calibrate BUNDLE recent.csv --min-precision 0.95    # once; the bundle then knows when to abstain
python examples/app.py BUNDLE "My invoice is wrong" "Hello?"
"""

import sys

from toolkit.runtime import Classifier, ToolkitError


def main(bundle: str, *tickets: str) -> None:
    try:
        with Classifier.load(bundle) as classifier:  # load once, and share it between threads
            for number, prediction in enumerate(classifier.predict_batch(tickets), 1):
                queues = (
                    ", ".join(map(repr, prediction.labels)) or f"a person ({prediction.reason or 'no label'})"
                )
                print(f"Ticket {number} goes to {queues}.")
    except ToolkitError as error:
        sys.exit(f"Cannot route tickets: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
