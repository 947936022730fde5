"""Headless Chromium, driven over its DevTools pipe. It opens no port, and resolves no name."""

import base64
import json
import os
import select
import subprocess

PATIENCE_SECONDS = 120
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Browser:
    def __init__(self, program, profile_folder, size=(1440, 900)):
        # Chromium refuses to start its sandbox as root.
        flags = [*FLAGS, f"--user-data-dir={profile_folder}"] + ["--no-sandbox"] * (
            os.geteuid() == 0
        )
        # It expects the pipe at descriptors 3 and 4.
        launch = [
            "sh",
            "-c",
            'exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1',
            program,
            *flags,
        ]
        self._process = subprocess.Popen(
            launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._unread = b""
        self._calls = 0
        self._events = []
        self._session = {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        for domain in "Page", "Runtime", "Log", "Network":
            self._call(f"{domain}.enable")
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **metrics)

    def close(self):
        # It quits when its pipe closes.
        self._process.communicate(timeout=PATIENCE_SECONDS)

    def open(self, file, fragment=""):
        for url in "about:blank", file.as_uri() + fragment:
            self._events.clear()
            self._call("Page.navigate", url=url)
            while not self._seen("Page.loadEventFired"):
                self._events.append(self._receive())

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)"
        )

    def click(self, selector):
        """Clicks with the mouse, so that it misses an element that something else covers."""
        x, y = self.evaluate(f"""(() => {{
            const element = document.querySelector({selector!r});
            element.scrollIntoView({{block: "center", inline: "center"}});
            const box = element.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")
        for kind in "mousePressed", "mouseReleased":
            self._call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, text):
        self._call("Input.insertText", text=text)

    def press(self, key):
        self._call("Input.dispatchKeyEvent", type="keyDown", key=key)

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def complaints(self):
        """All that has reached the console since the page was opened."""
        self.evaluate("0")
        return self._seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def requests(self):
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != self._calls:
            self._events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            ready, _, _ = select.select([self._process.stdout], [], [], PATIENCE_SECONDS)
            more = self._process.stdout.read(1 << 20) if ready else b""
            assert more, "Chromium stopped answering"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)
