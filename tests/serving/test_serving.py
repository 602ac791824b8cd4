"""The server, over real sockets on the loopback address."""

import asyncio
import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
from http.client import HTTPResponse
from urllib.parse import urlsplit

import aiohttp
import pytest
from samples import STORED

from toolkit.data import generate_sample
from toolkit.runtime import BackendError, Classifier, InputError
from toolkit.serving import routes, serving

BUNDLE = STORED / "bundle"
TEXTS = generate_sample(24, seed=5).texts


@pytest.fixture
def classifier():
    with Classifier.load(BUNDLE) as loaded:
        yield loaded


def talk(classifier, conversation):
    """Runs `conversation(post)` against a new server. `post` gives a status and the reply's JSON."""

    async def run():
        async with serving(classifier, port=0) as url, aiohttp.ClientSession(url) as session:

            async def post(path="/predict", **request):
                async with session.post(path, **request) as reply:
                    return reply.status, await reply.json()

            return await asyncio.wait_for(conversation(post), 30)

    return asyncio.run(run())


def hold_up(classifier):
    """Makes batches wait for the event, and lists their sizes."""
    release, sizes, predict_batch = threading.Event(), [], classifier.predict_batch

    def held(texts):
        sizes.append(len(texts))
        release.wait(30)
        return predict_batch(texts)

    classifier.predict_batch = held
    return release, sizes


def test_predict_gives_whole_predictions_for_one_text_or_many(classifier):
    wanted = [found.to_dict() for found in classifier.predict_batch(TEXTS)]
    assert talk(classifier, lambda post: post(json={"texts": TEXTS})) == (200, wanted)
    assert talk(classifier, lambda post: post(json={"texts": []})) == (200, [])
    status, found = talk(classifier, lambda post: post(data='\ufeff{"text": "", "top_k": 1}'.encode()))
    assert (status, found["reason"], list(found["scores"])) == (200, "empty", [found["label"]])


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/", b"my secret", 400, "malformed"),
        ("/", b"", 400, "truncated"),
        ("/", b'{"text": "a"}', 400, "inputs"),
        ("/", b'{"inputs": "\xff"}', 400, "UTF-8"),
        ("/", b'{"inputs": "a", "x":' + b"[" * 100_000, 400, "JSON"),
        ("/", b'{"inputs": "a", "parameters": {"top_k": 0}}', 400, "top_k"),
        ("/", b'{"inputs": "a", "parameters": {"function_to_apply": "none"}}', 400, "softmax"),
        ("/predict", b'{"texts": ["a", 7]}', 400, "texts[1]"),
        ("/predict", b'{"text": "a", "texts": []}', 400, "either"),
        ("/predict", json.dumps({"texts": [""] * 10_001}).encode(), 413, "10,000"),
        ("/predict", json.dumps({"text": "\ufdfa" * 600_000}).encode(), 413, "normalised"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_told_why(classifier, path, body, status, cause):
    found, reply = talk(classifier, lambda post: post(path, data=body))
    assert found == status and cause in reply["error"]


@pytest.mark.parametrize("way", [{}, {"chunked": True}, {"headers": {"Content-Encoding": "gzip"}}])
def test_a_body_past_the_limit_is_refused_however_it_comes(classifier, monkeypatch, way):
    monkeypatch.setattr(routes, "MAX_BODY_BYTES", 1000)
    pack = gzip.compress if "headers" in way else bytes
    for size, status in ((1000, 200), (1001, 413)):
        body = pack(b'{"text": "a"}'.ljust(size))
        assert talk(classifier, lambda post, body=body: post(data=body, **way))[0] == status


@pytest.mark.parametrize("limit", [{"MAX_OPEN_REQUESTS": 23}, {"MAX_OPEN_BYTES": 23 * 5000}])
def test_waiting_requests_share_a_batch_and_a_full_queue_is_refused_at_once(classifier, monkeypatch, limit):
    monkeypatch.setattr(routes, *next(iter(limit.items())))
    wanted = [found.confidence for found in classifier.predict_batch(TEXTS)]
    release, sizes = hold_up(classifier)

    async def crowd(post):
        asked = [asyncio.create_task(post(data=json.dumps({"text": text}).ljust(5000))) for text in TEXTS]
        assert (await next(asyncio.as_completed(asked)))[0] == 503
        release.set()
        return await asyncio.gather(*asked), await post(json={"text": "there is room again"})

    replies, later = talk(classifier, crowd)
    pairs = [
        (found["confidence"], own)
        for (status, found), own in zip(replies, wanted, strict=True)
        if status == 200
    ]
    assert len(pairs) == 23 and all(found == pytest.approx(own, abs=1e-5) for found, own in pairs)
    assert later[0] == 200 and len(sizes) <= 3


def test_a_failed_batch_spoils_no_later_one(classifier):
    def failing(texts):
        del classifier.predict_batch
        raise BackendError("The GPU is gone.")

    async def twice(post):
        return await post(json={"text": "a"}), (await post(json={"text": "a"}))[0]

    classifier.predict_batch = failing
    assert talk(classifier, twice) == ((500, {"error": "The GPU is gone."}), 200)


def test_a_stalled_upload_does_not_keep_its_place(classifier, monkeypatch):
    monkeypatch.setattr(routes, "UPLOAD_SECONDS", 0.05)

    async def stalled():
        yield b"{"
        await asyncio.sleep(30)

    assert talk(classifier, lambda post: post(data=stalled()))[0] == 408


@pytest.mark.parametrize(("host", "cause"), [("", "empty"), ("127.0.0.1", "Cannot listen")])
def test_an_address_that_cannot_be_used_is_refused(classifier, host, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=cause):
        asyncio.run(serving(classifier, host, taken.getsockname()[1]).__aenter__())


@pytest.fixture
def command():
    """The running command, and its URL."""
    arguments = [sys.executable, "-m", "toolkit", "serve", BUNDLE, "--port", "0", "--json"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=STORED
    ) as child:
        try:
            yield child, json.loads(child.stdout.readline())["url"]
        finally:
            child.kill()


def test_hugging_faces_own_client_works_unchanged(command, classifier):
    hub = pytest.importorskip("huggingface_hub")
    client, wanted = hub.InferenceClient(command[1], token="none"), classifier.predict(TEXTS[0])
    for top_k in (None, 2):
        found = client.text_classification(TEXTS[0], top_k=top_k)
        assert [(item.label, item.score) for item in found] == wanted.top(top_k or 99)


def test_sigterm_finishes_what_was_accepted_and_no_text_is_logged(command):
    child, url = command
    address, body = (urlsplit(url).hostname, urlsplit(url).port), b'{"text": "my secret invoice"}'
    assert address[0] == "127.0.0.1"

    def exchange(request):
        with socket.create_connection(address) as connection:
            connection.sendall(request)
            response = HTTPResponse(connection)
            response.begin()
            return response.status, response.read()

    head = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n" % len(body)
    with socket.create_connection(address) as accepted:
        accepted.sendall(head + b"\r\n" + body[:5])
        assert exchange(b"my secret invoice\r\n\r\n")[0] == 400
        assert exchange(head + b"Content-Encoding: gzip\r\n\r\n" + body)[0] == 400
        status, health = exchange(b"GET /health?my=secret HTTP/1.1\r\nHost: a\r\n\r\n")
        assert status == 200 and b'"ok"' in health
        child.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            while True:
                socket.create_connection(address).close()
        accepted.sendall(body[5:])
        assert b'"confidence"' in accepted.makefile("rb").read()
    assert (child.communicate(timeout=30), child.returncode) == (("", ""), 0)
