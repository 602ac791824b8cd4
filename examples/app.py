"""An app that embeds the runtime: it routes tickets, and leaves the doubtful ones to a person.

python examples/app.py BUNDLE "My invoice is wrong" "Hello?"
"""

import sys

from toolkit.runtime import Classifier, ToolkitError

SURE_ENOUGH = 0.8  # `confidence` is calibrated: of the answers given at 0.8, about 80% are right


def main(bundle: str, *tickets: str) -> None:
    try:
        with Classifier.load(bundle) as classifier:  # load once, and share it between threads
            for number, prediction in enumerate(classifier.predict_batch(tickets), 1):
                queue = prediction.label if prediction.confidence >= SURE_ENOUGH else "a person"
                print(f"Ticket {number} goes to {queue!r} ({prediction.confidence:.0%}, {prediction.stage}).")
    except ToolkitError as error:
        sys.exit(f"Cannot route tickets: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
