"""The HTML report, in a real browser."""

import html
import json
import os
import random
import re
import shutil
import subprocess

import pytest
from journals import device, finished, gpuhpc, write_journal

pytestmark = pytest.mark.subprocess

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=1280,900"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
HELPERS = """
const $ = (selector) => document.querySelector(selector);
const texts = (selector) => [...document.querySelectorAll(selector)].map((e) => e.textContent);
const mouse = (type, x, y) => {
  const box = $("canvas").getBoundingClientRect();
  const at = { clientX: box.left + x * box.width, clientY: box.top + y * box.height };
  $("canvas").dispatchEvent(new MouseEvent(type, { ...at, bubbles: true }));
};
const isPainted = (kind) => {
  const { width, height } = $("canvas");
  const hex = getComputedStyle($("canvas")).getPropertyValue(`--${kind}`).slice(1);
  const wanted = hex.match(/../g).map((pair) => parseInt(pair, 16));
  const pixels = $("canvas").getContext("2d").getImageData(0, 0, width, height).data;
  const isAt = (i) => wanted.every((value, k) => Math.abs(pixels[i + k] - value) < 4);
  return pixels.some((_, i) => i % 4 === 0 && isAt(i));
};
"""


def in_browser(capsys, folder, probe):
    """Open the report with a script added at its end, and give what that script returns."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    assert browser, "these tests need chromium on the PATH"
    page = folder / "report.html"
    gpuhpc(capsys, folder, "report", "--html", str(page))
    text = page.read_text()
    assert not re.search(r"https?:|url\(|@import", text)
    show = f"document.body.textContent = JSON.stringify((() => {{ {probe} }})())"
    page.write_text(f"{text}<script>{HELPERS}{show}</script>")
    argv = [browser, *FLAGS, f"--user-data-dir={folder / 'browser'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(argv, capture_output=True, text=True, check=True, timeout=180).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_rule_names_and_wildcards_stay_text(tmp_path, capsys):
    rule = '"><img src=x onerror="window.ran=1">'
    value = "</script><script>window.ran=1</script><!-- {{ 7*7 }} &amp; é"
    folder = tmp_path / "<b>folder"
    write_journal(folder, [finished(rule, seconds=(50, 70), wildcards={"<i>": value})])
    probe = """
        $("#rule").selectedIndex = 1; $("#rule").onchange(); mouse("mousemove", 0.7, 0.7);
        return {
          ran: window.ran ?? 0, injected: texts("img, h1 b, td *").length, title: texts("h1"),
          rule: texts("#rules td")[0], job: texts("#jobs td"), tip: $("#tip").textContent,
        };
    """
    seen = in_browser(capsys, folder, probe)
    label = f"{rule} (<i>={value})"
    assert (seen["ran"], seen["injected"], seen["title"]) == (0, 0, ["<b>folder"])
    assert (seen["rule"], seen["job"][0], seen["job"][-1]) == (rule, label, "not measured")
    assert seen["tip"].startswith(label)
    assert seen["tip"].endswith("queued 60 s → preempted 50 s → queued 60 s → resumed 70 s")


@pytest.mark.slow
def test_ten_thousand_jobs_can_be_searched_and_zoomed(tmp_path, capsys):
    chance = random.Random(7)
    records = [
        finished(
            f"rule{n // 2500}",
            device(19),
            seconds=[chance.randint(600, 3000) for _ in range(2 if n % 50 == 0 else 1)],
            at=n * 5,
            wait=chance.randint(1, 2000),
            wildcards={"sample": f"s{n:05}"},
        )
        for n in range(10_000)
    ]
    write_journal(tmp_path, records)
    probe = """
        const seen = { elements: texts("*").length, all: $("#count").textContent };
        seen.painted = ["queued", "running", "preempted", "resumed", "failed"].filter(isPainted);
        seen.advice = $("#advice pre").textContent;
        mouse("mousedown", 0.3, 0.4); mouse("mouseup", 0.6, 0.5);
        seen.zoomed = $("#count").textContent;
        $("#reset").click(); $("#next").click();
        seen.paged = $("#count").textContent;
        $("#search").value = "s09876"; $("#search").oninput();
        return { ...seen, found: texts("#jobs td:first-child") };
    """
    seen = in_browser(capsys, tmp_path, probe)
    assert seen["elements"] < 1000 and (tmp_path / "report.html").stat().st_size < 2_000_000
    assert (seen["all"], seen["paged"]) == ("1 to 25 of 10,000", "26 to 50 of 10,000")
    assert seen["painted"] == ["queued", "running", "preempted", "resumed"]
    assert re.match(r"1 to 25 of 1,0\d\d in", seen["zoomed"])
    assert seen["found"] == ["rule3 (sample=s09876)"]
    assert "rule3:\n    gpu_mem: 24GB" in seen["advice"]
