"""Synthetic support tickets for the demo and the tests. Scores on them say nothing about real data."""

import random

from toolkit.data.dataset import Dataset

_HARD_SHARE = 0.25
_FEWEST_WORDS, _MOST_WORDS = 15, 200

_TOPICS = {
    "account": ("password", "login", "username", "profile", "passcode", "security question"),
    "billing": ("invoice", "refund", "payment", "receipt", "subscription fee", "card charge"),
    "delivery": ("parcel", "courier", "shipment", "package", "tracking number", "postage label"),
    "software": ("app", "update", "installer", "dashboard", "plugin", "sync tool"),
}
_PLAIN = (
    "Something has gone wrong with {}.",
    "Could somebody look into {} for me?",
    "I need help with {} as soon as possible.",
    "There is still a problem with {}.",
    "Please sort out {} today.",
    "I am writing because of {}.",
    "Nobody has explained what happened to {}.",
)
# Both clauses of a hard ticket draw the words around the topic from the same lists,
# so no word or word pair tells which topic is denied.
_DENIALS = ("this is not", "it is not really", "it was never", "my question is not")
_CLAIMS = ("the trouble is", "it is actually", "the real issue is", "my complaint is")
_BRIDGES = ("to do with", "all about", "related to", "connected with")
_OWNERS = ("my", "the", "our")
_TAILS = ("here", "now", "today", "again")

_FILLER = (
    "I have been a customer for {count} years.",
    "My {person} suggested that I write to you.",
    "I tried to call on {day} but the line was busy.",
    "You can reach me on {day} {time}.",
    "I am away for {count} days from {day}.",
    "We recently moved our {place} to the other side of town.",
    "My {person} is copied on this message.",
    "I hope that your week is going well.",
    "Sorry for the long message.",
    "I am usually at the {place} in the {time}.",
    "Your team was very {praise} last time.",
    "I spoke to my {person} about it on {day}.",
    "It has been a busy month at the {place}.",
    "There are {count} of us at the {place}.",
    "Let me know if you need more details.",
    "Thank you for being so {praise}.",
    "I first meant to write on {day} {time}.",
    "The reference that I was given is {number}.",
)
_BLANKS = {
    "count": ("two", "three", "four", "five", "six", "nine", "twelve"),
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"),
    "person": ("colleague", "manager", "sister", "neighbour", "partner", "assistant"),
    "place": ("office", "shop", "studio", "workshop", "school", "library"),
    "praise": ("helpful", "patient", "kind", "quick", "friendly"),
    "time": ("morning", "afternoon", "evening"),
}


def _mention(label: str, rng: random.Random) -> str:
    return f"{rng.choice(_OWNERS)} {rng.choice(_TOPICS[label])}"


def _evidence(label: str, rng: random.Random) -> str:
    if rng.random() >= _HARD_SHARE:
        return rng.choice(_PLAIN).format(_mention(label, rng))
    decoy = rng.choice([other for other in _TOPICS if other != label])
    clauses = [
        f"{rng.choice(cues)} {rng.choice(_BRIDGES)} {_mention(topic, rng)} {rng.choice(_TAILS)}"
        for cues, topic in ((_DENIALS, decoy), (_CLAIMS, label))
    ]
    rng.shuffle(clauses)
    return ", ".join(clauses).capitalize() + "."


def _filler(rng: random.Random) -> str:
    words = {blank: rng.choice(choices) for blank, choices in _BLANKS.items()}
    return rng.choice(_FILLER).format(number=rng.randrange(10_000, 100_000), **words)


def _ticket(label: str, rng: random.Random) -> str:
    evidence = _evidence(label, rng)
    wanted = _FEWEST_WORDS * (_MOST_WORDS / _FEWEST_WORDS) ** rng.random()
    words = len(evidence.split())
    sentences = []
    while words < wanted:
        sentence = _filler(rng)
        words += len(sentence.split())
        if words <= _MOST_WORDS:
            sentences.append(sentence)
    sentences.insert(rng.randint(0, len(sentences)), evidence)
    return " ".join(sentences)


def generate_sample(rows: int, seed: int) -> Dataset:
    """Tickets in four even classes: one telling sentence among filler.

    In a quarter of them that sentence names two topics and denies one, so word order decides.
    """
    rng = random.Random(seed)
    labels = (list(_TOPICS) * (rows // len(_TOPICS) + 1))[:rows]
    rng.shuffle(labels)
    return Dataset([_ticket(label, rng) for label in labels], labels, ("text",), "label")
