"""Drives a headless Chromium through its DevTools pipe, with real keys and clicks."""

import base64
import json
import os
import select
import shutil
import subprocess
import time
from itertools import count

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_PATIENCE = 120
_FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--remote-debugging-pipe"),
    *("--disable-background-networking", "--disable-quic", "--disable-component-update"),
    "--disable-sync",
)
_KEYS = {"Enter": (13, "\r"), "Tab": (9, ""), "Escape": (27, ""), "Backspace": (8, "")}


class Browser:
    """One tab. `errors` lists what its scripts have thrown."""

    def __init__(self, profile, width=1280, height=800):
        # Chromium refuses to start its sandbox as root.
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # It takes commands on descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 <&- >&2', "sh", CHROMIUM, *flags, "about:blank"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, bufsize=0, **pipes)
        self._numbers, self._unread, self._session, self.errors = count(1), b"", {}, []
        tab = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **tab, flatten=True)
        self.send("Runtime.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.terminate()

    def send(self, method, **parameters):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            if answer.get("method") == "Runtime.exceptionThrown":
                self.errors.append(answer["params"]["exceptionDetails"])
        if "error" in answer:
            raise ConnectionError(answer["error"])
        return answer["result"]

    def run(self, function, *arguments):
        """Calls a JavaScript function in the page, and gives its result."""
        call = f"({function})(...{json.dumps(arguments)})"
        answer = self.send(
            "Runtime.evaluate", expression=call, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not self._holds(condition):
            assert time.monotonic() < deadline and not self.errors, (condition, self.errors)
            time.sleep(0.02)

    def load(self, method, ready="true", **parameters):
        """Sends a command that replaces the document, and waits until the new one is `ready`."""
        self.run("() => (window.isOld = true)")
        self.send(method, **parameters)
        self.wait_until(f"!window.isOld && {ready}")

    def texts(self, selector):
        return self.run(
            "(s) => [...document.querySelectorAll(s)].map((n) => n.textContent)", selector
        )

    def cells(self, selector):
        """Gives the texts of each row's children."""
        rows = "[...document.querySelectorAll(s)]"
        return self.run(
            f"(s) => {rows}.map((r) => [...r.children].map((c) => c.textContent))", selector
        )

    def click(self, selector, text=None):
        """Clicks the first element that matches, and has that text if one is given."""
        find = """(selector, text) => {
          const nodes = [...document.querySelectorAll(selector)];
          const node = nodes.find((node) => text === null || node.textContent === text);
          node.scrollIntoView({block: "nearest"});
          const {left, top, width, height} = node.getClientRects()[0];
          return {x: left + width / 2, y: top + height / 2};
        }"""
        point = self.run(find, selector, text)
        for type in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=type, button="left", clickCount=1, **point)

    def type(self, selector, text):
        """Types over what a field has."""
        self.run(
            "(s) => ['focus', 'select'].forEach((m) => document.querySelector(s)[m]())", selector
        )
        if text:
            self.send("Input.insertText", text=text)
        else:
            self.press("Backspace")

    def press(self, key):
        code, text = _KEYS.get(key, (0, key))
        self.send(
            "Input.dispatchKeyEvent", type="keyDown", key=key, text=text, windowsVirtualKeyCode=code
        )
        self.send("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])

    def _holds(self, condition):
        try:
            return self.run(f"() => Boolean({condition})")
        except ConnectionError:  # The document has gone meanwhile.
            return False

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "Chromium is silent"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
