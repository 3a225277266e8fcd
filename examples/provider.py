"""A scripted mock of a provider's chat API, on the loopback address. It is not a model.

It counts a word as a token, and caches whole leading messages of at least 1,024 tokens.
"""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MIN_CACHED_TOKENS = 1024


def pad_text(text: str, token_count: int) -> str:
    """Append filler words to `text` until it has `token_count` tokens."""
    return text + " word" * (token_count - len(text.split()))


def generate_reply(model: str, messages: list[str]) -> str:
    """Of every 50 cases, 7 get an answer with no source, and 18 one that each commit changes."""
    if model != "assistant":
        return pad_text("PASS" if "[source]" in " ".join(messages) else "FAIL", 190)
    commit, case_number = messages[0].split()[1], int(messages[1].split()[1])
    if case_number % 50 < 7:
        return pad_text("Answer: no idea.", 400)
    return pad_text(f"Answer: see [source] {commit if case_number % 50 < 25 else 'always'}.", 400)


class ProviderServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, timeout_rate: float) -> None:
        super().__init__(("127.0.0.1", 0), ChatHandler)
        self.timeout_rate, self.rng = timeout_rate, random.Random(0)
        self.cached_prefixes: set[tuple[str, ...]] = set()


class ChatHandler(BaseHTTPRequestHandler):
    server: ProviderServer

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.rng.random() < self.server.timeout_rate:
            self.rfile.read()  # Blocks until the client times out and closes the connection.
            return
        model = request["model"]
        messages = [message["content"] for message in request["messages"]]
        prompt_tokens = cached_tokens = 0
        for message_count, message in enumerate(messages, 1):
            prompt_tokens += len(message.split())
            prefix = (model, *messages[:message_count])
            if prompt_tokens >= MIN_CACHED_TOKENS and prefix in self.server.cached_prefixes:
                cached_tokens = prompt_tokens
            self.server.cached_prefixes.add(prefix)
        text = generate_reply(model, messages)
        usage = {
            "prompt_tokens": prompt_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
            "completion_tokens": len(text.split()),
        }
        body = json.dumps({"choices": [{"message": {"content": text}}], "usage": usage})
        with suppress(ConnectionError):  # The client may have timed out.
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        """Suppress the access log."""


@contextmanager
def run_server(timeout_rate: float = 0) -> Iterator[int]:
    """Run the server for the duration of a `with` block, and yield its port."""
    with ProviderServer(timeout_rate) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
