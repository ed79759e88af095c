"""Runs `rushlight serve` on loopback."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import time

import openai


class LiveServer:
    def __init__(self, model, *flags, **environment):
        variables = {name: text for name, text in os.environ.items() if name != "RUSHLIGHT_API_KEY"}
        command = [sys.executable, "-m", "rushlight.llm", "serve", model, "--port=0", *flags]
        self.process = subprocess.Popen(
            [*command, "--threads=1"],
            stderr=subprocess.PIPE,
            text=True,
            env=variables | environment,
        )
        greeting = self.process.stderr.readline()
        self.name, url, port = re.search(r"Serving (.*) at (.*:(\d+)/v1)", greeting).groups()
        self.port = int(port)
        key = environment.get("RUSHLIGHT_API_KEY", "unused")
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(
            base_url=url,
            api_key=key,
            max_retries=0,
            timeout=60,
            http_client=direct,
            # Every reply is checked against the package's types.
            _strict_response_validation=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def begin(self, path, body=None, **headers):
        """Sends a request, and gives the connection without reading from it."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        data = json.dumps(body) if isinstance(body, dict) else body
        method = "GET" if body is None else "POST"
        connection.request(method, path, data, {"content-type": "application/json"} | headers)
        return connection

    def ask(self, path, body=None, **headers):
        with contextlib.closing(self.begin(path, body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def wait_for(self, **wanted):
        deadline = time.monotonic() + 10
        while not wanted.items() <= (status := self.ask("/status")[1]).items():
            assert time.monotonic() < deadline, status
            time.sleep(0.01)
        return status
