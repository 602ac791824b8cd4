"""`toolkit serve` under load, beside the FastAPI service that release 0.1.0 had as an example.

    sudo apt install wrk && pip install fastapi 'uvicorn[standard]'
    python benchmarks/service.py DATA_FOLDER [--out DIR]

Run it in a clone. Each request holds one test text. The example listens on port 8000, which must be free.
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import arguments, default_bundle, markdown_table, read_split

PORT = 8000
LEAST_REQUESTS = 100_000  # from 64 clients
_LOAD = """
local bodies, sent = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    bodies[#bodies + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request() sent = sent + 1; return bodies[sent % #bodies + 1] end
function done(summary, latency)
  local e = summary.errors
  print("totals", summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout)
  print("latency", latency:percentile(99))
end
"""


def _listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


@contextmanager
def _running(*command: object) -> Iterator[None]:
    if _listening():
        sys.exit(f"Port {PORT} is in use.")
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, *map(str, command)], stdout=quiet, stderr=quiet) as server:
        try:
            while not _listening():
                assert server.poll() is None, f"{command} did not start"
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


def _load(folder: Path, path: str, clients: int, least: int) -> tuple[float, int, int, float]:
    """Requests a second, requests, errors, and the worst turn's 99th percentile in milliseconds."""
    command = [
        "wrk",
        "-t1",
        f"-c{clients}",
        "-d4s",
        "-s",
        folder / "load.lua",
        f"http://127.0.0.1:{PORT}{path}",
    ]
    turns: list[list[int]] = []
    while sum(turn[0] for turn in turns) < least:
        shown = subprocess.check_output([*command, "--", folder / "bodies"], text=True)
        turns.append([int(figure) for figure in re.findall(r"\d+", shown.partition("totals")[2])])
    requests, microseconds, errors, p99 = zip(*turns, strict=True)
    return sum(requests) / sum(microseconds) * 1e6, sum(requests), sum(errors), max(p99) / 1000


def main() -> None:
    options, rows = arguments(__doc__).parse_args(), []
    example = subprocess.check_output(["git", "show", "4a1bc40:examples/service.py"], text=True)
    for name in ("ag_news", "clinc150"):
        bundle, texts = default_bundle(options, name), read_split(options.data, name, "test").items
        ours = ("-m", "toolkit", "serve", bundle, "--port", PORT)
        for title, command, path, field in (
            ("The example of 0.1.0", ("-c", example, bundle), "/predict", "text"),
            ("`/predict`", ours, "/predict", "text"),
            ("`/`, Hugging Face's protocol", ours, "/", "inputs"),
        ):
            with tempfile.TemporaryDirectory() as scratch, _running(*command):
                (folder := Path(scratch)).joinpath("load.lua").write_text(_LOAD)
                (folder / "bodies").write_text("".join(json.dumps({field: text}) + "\n" for text in texts))
                alone = _load(folder, path, 1, 1)[0]
                rate, requests, errors, p99 = _load(
                    folder, path, 64, LEAST_REQUESTS if command is ours else 1
                )
            rows.append(
                [name, title, f"{alone:,.0f}", f"{rate:,.0f}", f"{p99:.0f}", f"{errors} in {requests:,}"]
            )
    header = ["Set", "Server", "Requests/s, 1 client", "64 clients", "p99 ms", "Errors"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
