"""Use a page in a browser, and compare what it shows with what the command line says.

Usage: view_page.py GPUPROF BROWSER KIND RECORDING
"""

import functools
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote_plus

from browser import Page
from selenium.webdriver import ActionChains, Keys

gpuprof, browser, kind, recording = sys.argv[1:]


@functools.cache
def read(command, *flags):
    return json.loads(subprocess.check_output([gpuprof, command, recording, "--json", *flags]))


def summary(*flags):
    return read("summary", "--top", "10000", *flags)


def total():
    return page.figure("#total")


def shown_range():
    """As the terminal's flags. It counts an event at the very end of a range, and the page does not."""
    first, last = (float(page.find("#status").get_attribute(f"data-{end}")) for end in ("from", "to"))
    return "--from", f"{round(first * 1e6)}us", "--to", f"{round(last * 1e6) - 1}us"


def assert_table(by, *flags):
    expected = sorted(row["own"] for row in summary("--by", by, *flags)["rows"] if row["own"])
    shown = sorted(value for _, value in page.rows() if value)
    assert shown == expected and sum(shown) == total(), (by, page.rows(), expected)


def search(text):
    page.run("document.activeElement.blur()")
    page.keys("/", text)


def every_view_fits(width):
    page.open()
    for tab in page.run("return [...document.querySelectorAll('#tabs a')].map((it) => it.id)"):
        page.click(f"#{tab}")
        assert page.text("#view").strip(), tab
        assert page.run("return document.documentElement.scrollWidth") <= width, tab
    assert page.run("return performance.getEntriesByType('resource').length") == 0


def totals_are_the_terminals():
    page.open("view=lines")
    for name in page.run("return [...document.querySelectorAll('#metric option')].map((it) => it.value)"):
        page.choose("#metric", name)
        assert total() == summary("--metric", name, "--by", "own-line")["total"], name
        assert_table("own-line", "--metric", name)


def a_range_is_the_one_dragged():
    page.open("view=lines")
    length = read("report")["duration_us"] / 1e6
    dragged = [share * length for share in page.drag(0.15, 0.7)]
    first, last = (float(page.find(field).get_attribute("value")) for field in ("#from", "#to"))
    assert -1e-4 < dragged[0] - first < 0.0011 and -1e-4 < last - dragged[1] < 0.0011, (dragged, first, last)
    flags = shown_range()
    used = [int(flag[:-2]) / 1e6 for flag in flags[1::2]]
    assert 0 <= first - used[0] < length / 700 and -2e-6 <= used[1] - last < length / 700, (used, first, last)
    assert_table("own-line", *flags)
    assert total() < summary()["total"]


def draws_start():
    """Other frames have that word in their names, such as the kernel's `vma_start_read`."""
    labels = page.run("return [...document.querySelectorAll('#flame button')].map((it) => it.textContent)")
    return any(label.startswith("_start (") for label in labels)


def flame_graph():
    page.open("view=flame")
    whole, width = summary()["total"], page.box(page.find("#flame"))["width"]
    assert page.is_on_screen(page.find("#flame button", "known_costs.py"))
    assert not draws_start()
    label = page.find("#flame button", "compute (known_costs.py:").text
    part = summary("--focus", label.split(" (")[1].rstrip(")") + r"\)")["total"]

    def share():
        return page.box(page.find("#flame button", label))["width"] / width

    assert abs(share() - part / whole) < 0.003
    page.run("arguments[0].focus()", page.find("#flame button", label))
    assert f"{100 * part / whole:.1f}%: {label}" in page.text("#detail")
    page.keys(Keys.ENTER)
    assert share() > 0.99
    page.keys(Keys.ARROW_UP)
    assert "<module>" in page.text("#detail")
    page.driver.refresh()
    page.settle()
    assert share() > 0.99
    # Wherever the focus is.
    page.click("#search")
    page.keys(Keys.ESCAPE)
    assert share() < 0.9
    page.driver.back()
    page.wait(lambda: page.run("return document.body.dataset.drawn.includes('zoom')"))
    assert share() > 0.99
    page.choose("#frames", "mixed")
    assert draws_start()
    return label, part


def one_search(label, part):
    page.open("view=flame")
    search(label)
    assert page.figure("#matched") == part
    assert label in page.text("#flame .match")
    page.click("#tab-lines")
    assert label in dict(page.rows()) and sum(value for _, value in page.rows("matched")) == part
    page.click("#tab-source")
    assert page.find(".listing .match .line-number", label.split(":")[1].rstrip(")"))
    page.open("view=lines&search=libz")
    assert sum(value for _, value in page.rows("matched")) == summary("--focus", "libz")["total"] > 0
    page.click("#tab-tree")
    assert "libz" in page.text("#view mark")
    page.open("view=lines&search=" + quote_plus("lib[z]"))
    assert page.figure("#matched") == 0
    page.click("#regex")
    assert page.figure("#matched") == summary("--focus", "libz")["total"]
    search("(")
    assert "no regular expression" in page.text("#found")


def tables_keep_their_state(width):
    page.open("view=lines&metric=heap-peak")
    assert "400.0MiB" in page.text("tbody tr") and "Heap at its peak" in page.text("#status")
    assert not page.find("#from").is_displayed() and "No range applies" in page.text("#ignored")
    peak = page.text("#total").lstrip("~")
    assert f"heap: at most {peak}" in page.text("#timeline") and "/s" not in page.text("#timeline")
    page.click("th button", "self")
    search("known")
    assert page.find("th[aria-sort=ascending]", "self")
    assert 'brief = b"x"' in page.text("tbody tr:last-child")
    page.click("tbody tr:last-child .bar.self")
    code, number = page.find(".opened .source-text", 'brief = b"x"'), page.find(".opened .line-number")
    assert page.is_on_screen(code) and page.is_on_screen(number)
    assert page.box(code)["width"] > 0.6 * width and page.box(code)["right"] <= width

    page.open("view=tree")
    closed = page.find("#view details:not([open]) > summary:not(.leaf)").get_attribute("id")
    page.click(f"#{closed} .faint")
    search("hold")
    assert page.count(f"details[open] > #{closed}") == 1


def a_cancelled_touch_chooses_nothing():
    page.open("view=lines")
    timeline = page.find("#timeline")
    page.run(
        "scrollTo(0, 0); addEventListener('pointerdown', (event) => { window.pointer = event.pointerId })"
    )
    ActionChains(page.driver, duration=0).click_and_hold(timeline).move_by_offset(40, 0).perform()
    assert page.box(page.find("#before"))["width"] > 0
    page.run("arguments[0].dispatchEvent(new PointerEvent('pointercancel', {pointerId: pointer}))", timeline)
    ActionChains(page.driver, duration=0).move_by_offset(20, 0).release().perform()
    assert page.box(page.find("#before"))["width"] == 0 and total() == summary()["total"]


def a_cut_file_says_so():
    whole = Path("page.html").read_text()
    for length in (whole.index("function start("), len(whole) - 1000, len(whole) - 1001):
        cut = Path(f"cut-{length}.html")
        cut.write_text(whole[:length])
        page.driver.get(cut.resolve().as_uri())
        page.wait(lambda: "cut short" in page.text("#notice"))


def costs(width):
    one_search(*flame_graph())
    tables_keep_their_state(width)
    a_range_is_the_one_dragged()
    a_cancelled_touch_chooses_nothing()
    background = "return getComputedStyle(document.body).backgroundColor"
    light = page.run(background)
    page.click("#theme")
    assert page.run(background) != light
    a_cut_file_says_so()


def training(width):
    page.open()
    assert page.text("#title") == "page_training.py"
    assert page.is_on_screen(page.find(".finding h2", "Starved loop"))
    assert page.count(".finding") == len(read("report")["findings"])
    page.run("arguments[0].nextSibling.id = 'show'", page.find(".finding h2", "Starved loop"))
    page.click("#show")
    assert page.figure("#matched") == summary("--metric", "wall", "--focus", "utils/data")["total"]

    for view in ("module", "operator", "range"):
        page.open(f"view={view}s&from=1&to=5")
        assert_table(view, *shown_range())
    page.open("view=source")
    assert page.find("#view h2", "page_model.py") and page.find("#view h2", "page_training.py")

    steps = read("steps", "--from", "1s", "--to", "5s")
    page.open("view=steps&from=1&to=5&process=" + quote_plus(steps["process"]))
    shown = [page.figure(name) for name in ("#steps", "#median", "#p99")]
    assert shown == [steps["steps"], steps["median_us"], steps["p99_us"]]
    steps = read("steps")
    page.open("view=steps")
    data = page.find("#phases tbody tr", "data").text
    assert data.startswith(f"{100 * steps['phases']['data']['share']:.1f}%"), (data, steps)
    page.click("#longest a")
    assert page.find(".rows", "page_training.py")

    page.open("view=ranks&from=1&to=5")
    assert_table("process", *shown_range())
    assert "(rank 1)" in page.text("#timeline") and page.find(".sheet td", "all_reduce")
    page.click("#tab-holders")
    assert page.find(".sheet td", "__main__.table") and page.find("#ignored.warning", "No range")


def gpu(width):
    page.open("view=gpu")
    for name in ("gpu-wait", "gpu-copied"):
        assert page.figure(f"#total-{name}") == summary("--metric", name)["total"]
    assert "GPU 0 busy" in page.text("#timeline") and page.find(".sheet h2", "Devices")
    page.open("view=lines&metric=gpu-wait&from=0&to=0.7")
    waited = total()
    assert abs(waited - summary("--metric", "gpu-wait", *shown_range())["total"]) <= 1
    page.click("#tab-gpu")
    assert page.figure("#total-gpu-wait") == waited < summary("--metric", "gpu-wait")["total"]


def crowded(width):
    assert summary("--metric", "heap-count")["total"] > 500_000
    a_range_is_the_one_dragged()
    page.choose("#metric", "heap-allocated")
    assert_table("own-line", "--metric", "heap-allocated", *shown_range())
    page.open("view=source")
    assert page.find("#view h2", "its text is not in the recording")
    # This is one block in 700,000, and 150 frames down.
    for view in ("flame", "tree"):
        page.open(f"view={view}&metric=heap-count")
        search("rare (page_crowded")
        page.keys(Keys.ENTER)
        assert page.text("#found") == "1 of 1" and page.is_on_screen(page.find("#view .current", "rare ("))
    page.open("view=lines&metric=heap-count")
    search("page_crowded")
    for number in (1, 2):
        page.keys(Keys.ENTER)
        assert page.text("#found").startswith(f"{number} of") and page.count(
            f"tr.current:nth-child({number})"
        )


subprocess.check_call([gpuprof, "html", recording, "-o", "page.html"])
page = Page(browser, "page.html")
try:
    for width in (1280, 390):
        page.resize(width)
        every_view_fits(width)
        totals_are_the_terminals()
        globals()[kind](width)
finally:
    page.driver.quit()
