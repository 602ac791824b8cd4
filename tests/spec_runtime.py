"""A runtime that is written from docs/bundle-format.md alone. It imports nothing of the toolkit, and is slow.

python tests/spec_runtime.py BUNDLE < texts.json
"""

import json
import re
import sys
import unicodedata
from collections import defaultdict
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import onnxruntime


def code_points(listing):
    return re.sub("[0-9A-F]+", lambda found: rf"\U{int(found[0], 16):08x}", listing).replace(" ", "")


SPACE = code_points("0009-000D 001C-0020 0085 1680 2028 2029")
BLANK = code_points("0000-0020 007F-009F 1680 200B 200E 200F 2028-202E 2060-2069 D800-DFFF FE0E FE0F FEFF")
ALONE = code_points(
    "00A1-00BF 00D7 00F7 060C 061B 061F 0964 0965 0E00-109F 1780-17FF 2010-2BFF 2E00-A4CF AC00-D7FF F900-FAFF "
    "1F000-3FFFF"
)
PUNCTUATION = code_points("0021-002F 003A-0040 005B-0060 007B-007E")
WORD = re.compile(f"(?![{BLANK}])[{ALONE}]|[{PUNCTUATION}]+|[^{BLANK}{ALONE}{PUNCTUATION}]+")
SENTENCE_END = re.compile(f"\n|(?<=\u3002)|(?:(?<=[.!?\u061f\u0964])|(?<=[.!?][\"')\u201d\u2019]))[{SPACE}]")
QUOTES = {0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"'}
FORMAT_2 = {"key_bits": 21, "base": 1296107, "shift": 11, "links": [[1, 0], [1000003, 1]]}


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


class Tokens:
    def __init__(self, settings):
        self.unit, self.shared = settings["unit"], settings["shared_rows"]
        self.slots = settings.get("slots", 0)
        self.scheme = settings.get("scheme", FORMAT_2)
        self.base, self.modulus = self.scheme["base"], 2 ** self.scheme["key_bits"]
        self.own_rows = {key: self.shared + place for place, key in enumerate(settings["vocabulary"])}

    def cut(self, text):
        replaced = {int(point): other for point, other in self.scheme.get("replaced", {}).items()}
        text = unicodedata.normalize("NFKC", text).casefold()
        text = text.translate(dict.fromkeys(self.scheme.get("dropped", ())) | replaced)
        if self.unit == "character":
            return list(re.sub(f"[{SPACE}]+", " ", text).strip(" "))
        return WORD.findall(text.translate(QUOTES))

    def scramble(self, x):
        for _ in range(2):
            x = (x + 1) * self.base % self.modulus
            x ^= x >> self.scheme["shift"]
        return x

    def word_key(self, word):
        pairs = enumerate(pairwise(b"\0" + word.encode()))
        return (
            sum(self.scramble(256 * byte + before) * self.base**i for i, (before, byte) in pairs)
            % self.modulus
        )

    def keys(self, text):
        by_character = self.unit == "character"
        return [
            self.scramble(ord(token)) if by_character else self.word_key(token) for token in self.cut(text)
        ]

    def ngrams(self, keys, longest):
        """[n, token]"""
        grams, links = [keys], self.scheme["links"]
        opening = links[0][0] * self.word_key(".") + links[0][1]
        for n in range(2, longest + 1):
            m, a = links[n > 2]
            earlier = [opening, *(m * k + a for k in grams[-1])]
            grams.append([(key - less) % self.modulus for key, less in zip(keys, earlier, strict=False)])
        return grams

    def rows(self, keys):
        return [self.own_rows.get(key, key % self.shared) for key in keys]


class NgramGate:
    def __init__(self, settings, data, tokens):
        self.tokens, self.settings = tokens, (size := defaultdict(int, settings))
        classes = len(size["bias"])
        columns, offset = 1 if classes == 2 and not size["multi_label"] else classes, 0

        def take(dtype, count):
            nonlocal offset
            array = np.frombuffer(data, dtype, count, offset)
            offset += -(-array.nbytes // 64) * 64
            return array

        self.weights = np.zeros((size["buckets"], classes))
        table = self.weights[:, classes - columns :]
        if size["entries"]:
            values, starts = take("i1", size["entries"]), take("<i4", size["buckets"] + 1)
            table[np.arange(len(table)).repeat(np.diff(starts)), take("<i2", size["entries"])] = values
        else:
            table[:] = take("i1", table.size).reshape(table.shape)
        self.table = take("<u4", size["groups"]), take("<u4", size["buckets"] if size["check_bits"] else 0)
        self.spellings = take("<u4", size["spelling_groups"]), take("<u4", size["spelling_buckets"])
        self.ranks, self.spelt = take("<i2", size["spelling_buckets"]), take("<i8", size["spelt_words"])

    def slot(self, key, table=None):
        if not self.settings["check_bits"]:
            return key % self.settings["buckets"]
        (multipliers, checks), check = table or self.table, key >> 21
        slot = (key * int(multipliers[check * len(multipliers) >> 32]) % 2**32) * len(checks) >> 32
        return slot if checks[slot] == check else 0

    def hash(self, letters):
        h = 0
        for letter in letters:
            h = h * self.tokens.base + int.from_bytes(letter.encode(), "big")
        return h

    def respelt(self, word):
        first = [self.hash(f"<{word}>") + 1]
        for at, (a, b) in enumerate(pairwise(word)):
            first.append(self.hash(f"<{word[:at]}{a if a == b else b + a}{word[at + 2 :]}>"))
        shorter = [
            self.hash(f"<{word[:at]}{word[at + 1 :]}>") + one for at in range(len(word)) for one in (0, 1)
        ]
        for tries in (first, shorter * (len(word) >= self.settings["any_edit_from"])):
            slots = [self.slot(self.tokens.scramble(x), self.spellings) for x in tries]
            if any(slots):
                return int(self.spelt[min(self.ranks[slot] for slot in slots if slot)])
        return None

    def skim(self, text):
        size, words, keys, pieces = self.settings, self.tokens.cut(text), self.tokens.keys(text), []
        familiar = 2 * sum(self.slot(key) > 0 for key in keys) >= len(keys)
        for at, word in enumerate(words):
            if (
                not size["spelt_words"]
                or self.slot(keys[at])
                or not re.fullmatch("[a-z\x80-\U0010ffff]{2,24}", word)
            ):
                continue
            if familiar and (key := self.respelt(word)) is not None:
                keys[at] = key
            elif size["subwords"] and len(pieces) < 4096:
                runs = [f"<{word}>"[i : i + n] for n in (3, 4) for i in range(len(word) + 3 - n)]
                pieces += [self.slot(self.tokens.scramble(self.hash(run))) for run in runs]
        slots = np.array([list(map(self.slot, own)) for own in self.tokens.ngrams(keys, size["ngrams"])], int)
        by_token, count, unknown = self.weights[slots].sum(axis=0), max(len(keys), 1), (slots[0] == 0).sum()
        share = min((len(keys) - unknown + 0.5) / max(unknown, 1), 1)
        total = by_token.sum(axis=0) + share * self.weights[pieces].sum(axis=0)
        has_word = any(
            slot and not re.match(f"[{PUNCTUATION}]", w) for slot, w in zip(slots[0], words, strict=True)
        )
        return {
            "keys": keys,
            "gate": size["bias"] + size["scale"] * total / np.sqrt(count),
            "evidence": np.ptp(by_token, axis=1),
            "unfamiliar": size["check_bits"]
            and unknown
            and not has_word
            and 2 * np.count_nonzero(pieces) <= len(pieces),
            "unknown": (unknown / count, (slots[1:] == 0).sum() / count, min(unknown, 5)),
        }


class Runtime:
    def __init__(self, folder):
        self.folder, self.manifest = folder, json.loads((folder / "manifest.json").read_bytes())
        self.tokens = Tokens(json.loads((folder / "tokenizer.json").read_bytes()))
        gate, self.reader, self.gate = self.manifest["gate"], self.manifest["reader"], None
        if gate and gate["kind"] == "ngram":
            self.gate = NgramGate(gate, (folder / "weights.bin").read_bytes(), self.tokens)
        self.sessions = {}

    def run(self, name, values):
        """Feeds a graph from `values`, and puts its outputs there."""
        graph, inputs = self.manifest["graphs"][name], {}
        if name not in self.sessions:
            self.sessions[name] = onnxruntime.InferenceSession(self.folder / graph["file"])
        for key, tensor in graph["inputs"].items():
            inputs[key] = np.array(values[key], tensor["dtype"], ndmin=len(tensor["shape"]))
        for key, array in zip(
            graph["outputs"], self.sessions[name].run(list(graph["outputs"]), inputs), strict=True
        ):
            values[key.removeprefix("next_")] = array
        return values

    def read_window(self, walk, values):
        start, end = (np.ravel(values[key])[0] for key in ("start", "end"))
        for skip in range(0, values["units"][end] - values["units"][start], self.reader["width"]):
            values["skip"] = skip
            self.run(walk["cell"], values)

    def walk(self, walk, facts):
        reader, order = self.reader, -1 if walk["reverse"] else 1
        units, R = [0, *accumulate(facts["unit_sizes"][::order])], reader["R"]
        state, L = np.zeros((reader["layers"], 2, reader["hidden"] + reader["pinned"])), len(units) - 1
        if reader["pinned"]:
            state[:, :, -2:] = [[1, -1], [20, -20]]
        values = {"state": state.ravel(), "start": 0}
        if walk["prefix"]:
            values |= {"tokens": facts["query"], "units": [0, len(facts["query"])], "end": 1}
            self.read_window(walk, values)
        values |= {"tokens": self.tokens.rows(facts["keys"][::order]), "units": units, "end": L}
        moves = walk["head"] is not None and L > R
        if moves:
            values |= {"first": 0, "last": L, "window": R, "end": R}
        if moves and reader["head"] == "guided":
            evidence = [
                facts["evidence"][::order][units[at] : units[min(at + R, L)]].sum() for at in range(L + 1)
            ]
            values |= {"end": 0, "unread": L, "trail": [-R] * max(reader["N"], 1)}
            self.run(walk["head"], values := values | {"evidence": evidence, "gate_logits": facts["gate"]})
        self.read_window(walk, values)
        for _ in range(reader["N"] * moves):
            if self.run(walk["head"], values)["start"] == values["end"]:
                break
            self.read_window(walk, values)
        return values["state"]

    def teach(self, text):
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_file(str(self.folder / "teacher_tokenizer.json"))
        longest = tokenizer.truncation["max_length"]
        tokenizer.no_truncation()
        found = tokenizer.encode(unicodedata.normalize("NFKC", text).strip())
        ids, own = found.ids, [at for at, sequence in enumerate(found.sequence_ids) if sequence is not None]
        room = longest - len(ids) + len(own)
        runs = [own[at : at + room] for at in range(0, len(own), room)]
        inputs = [ids[: own[0]] + ids[run[0] : run[-1] + 1] + ids[own[-1] + 1 :] for run in runs] or [ids]
        logits = [self.run("teacher", {"ids": one, "padded_ids": one})["logits"][0] for one in inputs]
        return np.average(logits, axis=0, weights=list(map(len, inputs)))

    def facts_of(self, item):
        text = item if isinstance(item, str) else "\n".join(item["passage"])
        if self.gate:
            facts = self.gate.skim(text)
        else:
            keys = self.tokens.keys(text)
            unknown = self.tokens.rows(keys).count(0) * (self.tokens.shared == 1)
            facts = {"keys": keys, "unfamiliar": unknown == len(keys)}
            facts["unknown"] = unknown / max(len(keys), 1), 0, min(unknown, 5)
        facts |= {"text": text, "unit_sizes": [1] * len(facts["keys"])}
        if self.tokens.unit == "sentence":
            lines = (
                SENTENCE_END.split(unicodedata.normalize("NFKC", text)) if item is text else item["passage"]
            )
            facts["unit_sizes"] = [size for line in lines if (size := len(self.tokens.cut(line)))]
        if item is not text:
            words, keys = item["candidates"], self.tokens.keys
            names = [word for word in words if not word.islower()] or words
            entities = sorted({key for name in names for key in keys(name)[:8]})[: self.tokens.slots]

            def slotted(own):
                return [entities.index(key) + 1 if key in entities else key for key in own]

            facts["keys"] = slotted(facts["keys"])
            facts["query"] = self.tokens.rows(slotted(keys(item["query"])))
            rows = [self.tokens.rows(slotted(keys(word)))[:8] for word in words]
            facts["candidates"] = [own + [0] * (8 - len(own)) for own in rows]
            facts["shares"] = [[1 / len(own)] * len(own) + [0] * (8 - len(own)) for own in rows]
        return facts

    def logits(self, stage, facts):
        if stage == "teacher":
            return self.teach(facts["text"])
        if stage == "reader":
            states = [self.walk(walk, facts) for walk in self.reader["passes"]]
            return self.run("answer", facts | {"earlier_state": states[0], "state": states[-1]})["logits"][0]
        if self.gate:
            return facts["gate"]
        facts |= {"tokens": self.tokens.rows(facts["keys"]), "offsets": [0, len(facts["keys"])]}
        return self.run("gate", facts)["logits"][0]

    def classify(self, item):
        facts, logits = self.facts_of(item), []
        for stage in self.manifest["stages"]:
            logits.append(self.logits(stage["name"], facts).astype(float))
            mixed = np.dot(stage["mix"], logits)
            if len(cutoffs := np.array(stage.get("cutoffs", ()))):
                scores = sigmoid(mixed := mixed + stage["offsets"])
                given = [at for at in np.argsort(-scores, kind="stable") if scores[at] >= cutoffs[at]]
                certainty = sigmoid(np.abs(mixed - np.log(cutoffs / (1 - cutoffs))).min())
            else:
                scores = np.exp(mixed - np.logaddexp.reduce(mixed))
                given, certainty = [scores.argmax()], scores.max()
            if (facts.get("trust", certainty) if stage["rule"] == "decision" else certainty) >= stage[
                "threshold"
            ]:
                break
        p, best = scores[given].min() if given else 1 - scores.max(), scores.argmax()
        leads = (own[best] - own.mean() for own in (logits[-1], logits[0]))
        signs = [np.log((p + 1e-6) / (1 - p + 1e-6)), *facts["unknown"], *leads, logits[0].std(), 1]
        reason = "empty" if not facts["keys"] else "unfamiliar" if facts["unfamiliar"] else None
        if not reason and stage.get("assurance") and np.dot(stage["assurance"], signs) < 0:
            reason = "unfamiliar" if signs[1] >= 0.5 else "unsure"
        names = self.manifest["labels"] if isinstance(item, str) else item["candidates"]
        labels = [] if reason else [names[at] for at in given]
        return {"labels": labels, "reason": reason, "stage": stage["name"], "probabilities": scores.tolist()}


if __name__ == "__main__":
    json.dump(list(map(Runtime(Path(sys.argv[1])).classify, json.load(sys.stdin))), sys.stdout)
