"""The page in headless Chromium, which must be on the PATH."""

import io
import shutil
import subprocess
import sys
import wave

import av
import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

import bale

HOSTILE = "</div></script><script>window.ran=1</script><img src=http://127.0.0.1:9/x onerror=window.ran=1>\"'&amp;"


def picture(i):
    ramp = np.linspace(0, 255, 320 + 8 * (i % 5))[None, :, None] * np.ones((200, 1, 3)) * [1, i % 3 / 2, i % 4 / 3]
    PIL.Image.fromarray(ramp.astype(np.uint8)).save(file := io.BytesIO(), "PNG" if i % 4 else "JPEG")
    return bale.Image(file.getvalue())


def recordings():
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16_000))
    with av.open(video := io.BytesIO(), "w", "webm") as container:
        stream = container.add_stream("libvpx", 10, width=160, height=90)
        for i in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((90, 160, 3), 50 * i, np.uint8))))
        container.mux(stream.encode())
    return {"sound": bale.Audio(sound.getvalue()), "clip": bale.Video(video.getvalue())}


def records():
    rng = np.random.default_rng(0)
    for i in range(300):
        turns = [
            {"role": "user", "content": f"What is {i} squared?"},
            {"role": "assistant", "content": f"It is {i * i}."},
        ]
        text = "A line of prose, and so on.\n" * (i % 20) + f"ending{i}x"
        record = {"label": i % 7, "image": picture(i), "text": text, "messages": turns, "action": rng.normal(size=4)}
        yield record | (recordings() if i == 1 else {})


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(viewport={"width": 1400, "height": 1400}), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    yield page
    assert (problems, [frame.evaluate("window.ran") for frame in page.frames]) == ([], [None] * len(page.frames))
    page.close()


def show(page, path, records):
    bale.write(path, records)
    subprocess.run([sys.executable, "-m", "bale", "show", path, "--html", html := path.with_name("a.html")], check=True)
    page.goto(html.as_uri())


def test_charts_media_chats_and_search(page, tmp_path):
    show(page, tmp_path / "train.bale", records())
    page.screenshot(path=tmp_path / "page.png")
    expect(page.locator("header")).to_contain_text("48 of 300")
    expect(page.locator("article").first.locator("rect")).to_have_count(7)
    record = page.locator("section").nth(1)
    expect(record.locator(".turn")).to_have_text(["userWhat is 1 squared?", "assistantIt is 1."])
    expect(record.locator("figcaption").first).to_contain_text("328 \N{MULTIPLICATION SIGN} 200, png")
    expect(record.locator("img")).to_have_js_property("naturalWidth", 256)
    expect(record.locator("audio")).to_have_js_property("duration", 1)
    expect(record.locator("video")).to_have_js_property("videoWidth", 160)

    expect(page.get_by_text("ending19x")).to_be_hidden()
    page.locator("section").nth(19).locator("summary").click()
    expect(page.get_by_text("ending19x")).to_be_visible()
    page.get_by_role("searchbox").fill("ENDING39x")
    expect(page.locator("section:visible h3")).to_have_text(["Record 39"])
    expect(page.get_by_text("ending39x")).to_be_visible()


def hostile_record():
    turns = [{"role": HOSTILE, "content": HOSTILE, HOSTILE: [{HOSTILE: HOSTILE}]}]
    return {HOSTILE: HOSTILE, "long": HOSTILE * 9, "turns": turns, "list": [HOSTILE, "<b>"], "marks": "a\u202e\0\ud800"}


def test_hostile_text_stays_text(page, tmp_path):
    broken = {"image": bale.Image(HOSTILE.encode()), "sound": bale.Audio(HOSTILE.encode()), "set": {HOSTILE}}
    show(page, tmp_path / "<img src=x onerror=window.ran=1>.bale", [hostile_record() | broken] * 2)
    assert [page.locator(tag).count() for tag in ("script", "img")] == [1, 0]
    expect(page.locator("dd").first).to_have_text(HOSTILE)
    expect(page.locator("section").first).to_contain_text(r"a\u202e\x00\ud800")


def test_a_notebook_shows_a_dataset_and_a_picture(page, tmp_path):
    bale.write(tmp_path / "a.bale", [hostile_record() | {"image": picture(0)}] * 20)
    page.set_content(bale.open(tmp_path / "a.bale")._repr_html_() + picture(1)._repr_html_())
    expect(page.locator("img")).to_have_js_property("naturalWidth", 256)
    frame = page.frame_locator("iframe")
    expect(frame.locator("header")).to_contain_text("12 of 20")
    expect(frame.locator("img")).to_have_count(12)
    expect(frame.locator("dd").first).to_have_text(HOSTILE)
