"""Use a page in Chromium, and compare what it shows with what the command line says.

Usage: view_page.py GPUPROF RECORDING
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

gpuprof, recording = sys.argv[1:]


def summary(*flags):
    return json.loads(subprocess.check_output([gpuprof, "summary", recording, "--json", *flags]))


def total():
    return int(page.get_attribute("#total", "title"))


def share(part, whole):
    return f"{100 * part / whole:.1f}%"


def frame(text):
    return page.locator("#flame button", has_text=text).first


def flame_graph():
    whole, zlib = summary()["total"], summary("--focus", "libz")["total"]
    assert total() == whole
    compress = page.locator("#flame button", has_text="known_costs.py:2").nth(0)
    label = compress.text_content()
    part = summary("--focus", label.split(" (")[1].rstrip(")") + r"\)")["total"]
    width = page.locator("#flame").bounding_box()["width"]
    assert abs(compress.bounding_box()["width"] / width - part / whole) < 0.002
    compress.click()
    assert abs(frame(label).bounding_box()["width"] - width) < 1
    expect(page.locator("#detail")).to_contain_text(f"{share(part, whole)}: {label}")
    page.mouse.move(0, 0)
    page.keyboard.press("ArrowUp")
    expect(page.locator("#detail")).to_contain_text("<module>")
    page.keyboard.press("Escape")
    assert frame(label).bounding_box()["width"] < width / 2
    page.keyboard.press("/")
    page.keyboard.type("libz")
    expect(page.locator("#matched")).to_contain_text(share(zlib, whole))
    assert "libz" in page.locator("#flame .match").first.text_content()
    page.fill("#search", "(")
    page.fill("#search", "")


def ranges():
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.15, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + 10)
    page.mouse.up()
    first, last = (page.input_value(name) for name in ("#from", "#to"))
    assert 0 < float(first) < float(last)
    for metric in ("cpu", "wall"):
        page.select_option("#metric", metric)
        # The fields are rounded to a millisecond, which may move a sample across each edge.
        assert abs(total() - summary("-m", metric, "--from", first, "--to", last)["total"]) < 25_000
        assert total() < 0.9 * summary("-m", metric)["total"]
    page.click("#reset")
    for metric in page.locator("#metric option").all_text_contents():
        page.select_option("#metric", metric)
        assert total() == summary("-m", metric)["total"], metric


def tables():
    page.select_option("#metric", "heap-peak")
    page.click("#tabs >> text=Lines")
    expect(page.locator("tbody tr").first).to_contain_text("400.0MiB")
    page.click("th >> text=by itself")
    expect(page.locator("tbody tr").last).to_contain_text('brief = b"x"')
    page.select_option("#metric", "cpu")
    page.select_option("#thread", index=1)
    tid = page.input_value("#thread").rsplit("[")[-1].rstrip("]")
    assert total() == summary("--thread", tid)["total"]
    for tab, text in [
        ("Functions", "compute (known"),
        ("Source", "def hold"),
        ("Call tree", "compute"),
        ("Leaks", "anonymous"),
        ("CUDA", "not available"),
    ]:
        page.click(f"#tabs >> text={tab}")
        expect(page.locator("#view")).to_contain_text(text)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.click("#theme")
    assert page.evaluate(background) != light


subprocess.check_call([gpuprof, "html", recording, "-o", "page.html"])
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    complaints, address = [], Path("page.html").resolve().as_uri()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: request.url == address or complaints.append(request.url))
    page.goto(address)
    flame_graph()
    ranges()
    tables()
    assert not complaints, complaints
