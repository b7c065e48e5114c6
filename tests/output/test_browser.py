"""Reports as headless Chromium lays them out."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

OFF_THE_NETWORK = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)
SCREENS = {"phone": (360, 740), "desktop": (1280, 720)}

# A report holds no script, so a page around it does the measuring.
MEASURE = """<script>
onload = () => {
  const found = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const {name, contentWindow: view, contentDocument: page} = frame;
    const box = (each) => each.getBoundingClientRect();
    const spilled = (text) => {
      const [inner, outer] = [box(text), box(text.ownerSVGElement)];
      return inner.left < outer.left - 2 || inner.right > outer.right + 2;
    };
    const texts = [...page.querySelectorAll("svg text")];
    const size = (text) =>
      parseFloat(view.getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a;
    found[name] = {
      sideways: page.documentElement.scrollWidth - view.innerWidth,
      below: box(page.querySelector(".verdict h3")).bottom + 40 - view.innerHeight,
      requests: view.performance.getEntriesByType("resource").map((each) => each.name),
      scripts: page.scripts.length,
      spilled: texts.filter(spilled).map((text) => text.textContent),
      smallest: Math.min(...texts.map(size)),
    };
  }
  document.body.textContent = JSON.stringify(found);
};
</script>"""


def chromium(profile, *arguments):
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [*OFF_THE_NETWORK.split(), *["--no-sandbox"] * as_root, f"--user-data-dir={profile}"]
    done = subprocess.run(
        [CHROMIUM, *flags, *arguments], capture_output=True, check=True, timeout=180
    )
    return done.stdout.decode()


@pytest.fixture(scope="module")
def seen(reports, tmp_path_factory):
    """Measurements of each report on each screen, and the paths that the server was asked for."""
    frames = (
        f'<iframe name="{name} {screen}" src="{path.name}" width={width} height={height}></iframe>'
        for name, path in reports.items()
        for screen, (width, height) in SCREENS.items()
    )
    folder, asked = reports["healthy"].parent, set()
    (folder / "index.html").write_text(f'<link rel="icon" href="data:,">{MEASURE}{"".join(frames)}')

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.add(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/"
            page = chromium(tmp_path_factory.mktemp("profile"), "--dump-dom", address)
        finally:
            server.shutdown()
    return json.loads(html.unescape(re.search("<body>(.*)</body>", page)[1])), asked


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("name", ["healthy", "hopeless", "compared"])
def test_a_report_fits_the_screen(name, screen, seen):
    found = seen[0][f"{name} {screen}"]
    assert found["sideways"] <= 0
    assert found["below"] <= 0, "what to do next must begin on the first screen"
    assert not found["spilled"]
    assert found["smallest"] >= 8


def test_a_report_runs_and_fetches_nothing(seen, reports):
    measured, asked = seen
    assert asked == {"/", *(f"/{path.name}" for path in reports.values())}
    assert not any(found["requests"] or found["scripts"] for found in measured.values())


def test_a_report_prints_on_a_few_pages(reports, tmp_path):
    pdf = tmp_path / "report.pdf"
    chromium(tmp_path / "profile", f"--print-to-pdf={pdf}", reports["hopeless"].as_uri())
    assert 2 <= len(re.findall(rb"/Type\s*/Page\b", pdf.read_bytes())) <= 4
