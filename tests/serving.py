"""A real server on a free loopback port, in a thread or in a process of its own."""

import io
import os
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from contextlib import contextmanager

import httpx
from teaching import photo

from everlearn.server.listening import address, http_server, listen


def png(colour, number=0, size=(32, 32)):
    photo(colour, number, size).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def form(colour, numbers=range(6)):
    return [("files", (f"{colour}{number}.png", png(colour, number))) for number in numbers]


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Client(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, trust_env=False, timeout=120, **options)
        self.url = url

    def ok(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.status_code == 200, response.text
        return response.json()

    def teach(self, colour, label=None, numbers=range(6), **query):
        query["label"] = label or colour
        return self.ok("POST", "/learn", params=query, files=form(colour, numbers))

    def ask(self, colour, number=99, **query):
        (answer,) = self.ok("POST", "/predict", params=query, content=png(colour, number))
        return answer

    def classes(self):
        return self.ok("GET", "/info")["classes"]

    def ids(self, label):
        return [each["id"] for each in self.ok("GET", "/images", params={"label": label})["images"]]

    def undo(self, answer):
        return self.ok("POST", "/undo", json={"change": answer["change"]})

    def refusal(self, method, path, **options):
        response = self.request(method, path, **options)
        return response.status_code, response.json().get("code")

    def kept(self, **query):
        """The images on Review, by name."""
        groups = self.ok("GET", "/review", params=query)
        return {image["name"]: image for group in groups for image in group["images"]}


@contextmanager
def in_thread(service, port=0):
    with listen("127.0.0.1", port, service.token) as listener:
        server = http_server(service)
        thread = threading.Thread(target=server.run, args=([listener],))
        with Client(address(listener)) as client:
            client.service = service
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()


@contextmanager
def in_process(*arguments, open_files=None, **environment):
    command = [sys.executable, "-m", "everlearn", "serve", *map(str, arguments), "--port", "0"]
    if open_files:
        command = ["sh", "-c", f'ulimit -n {open_files} && exec "$@"', "sh", *command]
    environment = {**os.environ, "EVERLEARN_TOKEN": "", **environment}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            greeting = process.stdout.readline()
            assert greeting.startswith("Serving"), greeting
            with Client(greeting.split()[-1]) as client:
                client.process, client.greeting = process, greeting
                yield client
        finally:
            process.kill()
