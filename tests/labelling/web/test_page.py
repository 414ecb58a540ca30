"""The page of `tagpipe review`, in Chromium."""

import shutil
import signal
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

import tagpipe
from tests.helpers import TOPICS, topic_graph
from tests.labelling import user
from tests.labelling.user import UNLINKED, rows

TRUTH = user.TRUTH | {f"{node}.md": label for node, label in user.TRUTH.items()}
GLANCE_MS = 320  # sooner after an answer, the page takes a key for a double tap
MARKUP = '<img src=x onerror="alert(1)"><b>x</b>'


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=120_000)  # a new class's name waits for torch
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Open a server's page at a tablet's width. It may raise no error, and ask nothing of any other place."""
    context, faults = browser.new_context(viewport={"width": 768, "height": 1024}), []

    def open_page(server):
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith((server.origin, "data:")) or faults.append(request.url)
        )
        page.goto(server.url)
        return page

    yield open_page
    context.close()
    assert faults == []


def go(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen).click()
    expect(page.locator(f"#{screen.lower()}-screen > :not(p.quiet)").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def shown(page):
    return page.inner_text(".text .id")


def press(page, key):
    """Press a key, wait for the next text, and return the id of the one before."""
    before = shown(page)
    page.wait_for_timeout(GLANCE_MS)
    page.keyboard.press(key)
    expect(page.locator(".text .id").get_by_text(before, exact=True)).to_have_count(0)
    return before


def answer_truly(page):
    page.wait_for_selector(".choice")
    return press(page, str(page.locator(".choice .name").all_inner_texts().index(TRUTH[shown(page)]) + 1))


def click_truly(page):
    before = shown(page)
    page.locator(".choice").get_by_text(TRUTH[before], exact=True).click()
    expect(page.locator(".text .id").get_by_text(before, exact=True)).to_have_count(0)
    return before


def test_from_a_folder_of_notes_to_the_export(review, visit, cli, tmp_path):
    graph, notes = topic_graph(300, on_topic=0.7), tmp_path / "notes"
    notes.mkdir()
    for node, (name, text) in enumerate(zip(graph.ids, graph.texts, strict=True)):
        links = "".join(f"[](n{other}.md)" for other in graph.edges[1, graph.edges[0] == node])
        (notes / f"{name}.md").write_text(f"{text}\n\n{links}")
    assert (
        cli("label", notes, "--model", "tfidf", "--groups", 3, "--audit", 60, "--out", tmp_path / "project").status == 0
    )
    page = visit(review(tmp_path / "project"))

    expect(page.locator(".group")).to_have_count(3)
    for group in page.locator(".group").all():
        word = group.get_by_role("textbox").input_value().split()[0]
        group.get_by_role("textbox").fill(next(name for name, words in TOPICS.items() if word in words.split()))
        page.keyboard.press("Enter")
        expect(group.get_by_role("button")).to_have_text("Added")
    expect(page.locator("#progress")).to_have_text("0 labels")
    page.get_by_role("link", name="Start labelling").click()

    labelled = [answer_truly(page) for _ in range(8)]
    expect(page.get_by_role("heading", name="Linked texts")).to_be_visible()
    skipped, mistaken = press(page, "ArrowRight"), press(page, "0")
    page.reload()
    press(page, "ArrowLeft")
    assert shown(page) == mistaken
    page.keyboard.type(TRUTH[mistaken][:3].upper())
    labelled.append(press(page, "Enter"))

    go(page, "Audit")
    audited = [click_truly(page) for _ in range(60)]
    page.get_by_role("link", name="See the overview").click()
    expect(page.get_by_text("by 60 answers to the audit")).to_be_visible()
    expect(page.locator(".map circle")).to_have_count(300)
    assert page.locator(".progress polyline").count() == 3

    go(page, "Browse")
    page.get_by_label("Search").fill(labelled[0])
    expect(page.locator(".results button")).to_have_count(1)
    page.locator(".results button").press("Enter")
    expect(page.get_by_role("heading", name="Why the model says")).to_be_visible()
    page.keyboard.type("birds" if TRUTH[labelled[0]] != "birds" else "fish")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.locator(".results button")).to_be_focused()
    expect(page.locator("#suspects-count")).not_to_be_empty()
    go(page, "Suspects")
    expect(page.locator(".text .id")).to_have_text(labelled[0])
    answer_truly(page)

    go(page, "Classes")
    page.get_by_label("Name of trees").fill("plants")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Name of plants")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Class to merge fish into").focus()
    page.get_by_label("Class to merge fish into").select_option("birds")
    page.get_by_role("button", name="Merge").click()
    expect(page.get_by_label("Name of fish")).to_have_count(0)

    go(page, "Export")
    page.get_by_role("button", name="Write the files").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="labels.csv").click()
    now = {"birds": "birds", "fish": "birds", "trees": "plants"}
    found = {row["id"]: row["label"] for row in rows(download.value.path())}
    assert found == {node: now[TRUTH[node]] for node in labelled + audited} and skipped not in found
    assert sum(row["label"] == now[TRUTH[row["id"]]] for row in rows(tmp_path / "project" / "predictions.csv")) > 285


def test_two_tabs_share_the_log_and_a_page_says_when_it_has_lost_its_server(review, visit, tmp_path):
    tagpipe.label(UNLINKED, "tfidf", classes=TOPICS, out=tmp_path / "project")
    server = review(tmp_path / "project")
    first, second = visit(server), visit(server)
    go(first, "Audit")
    go(second, "Audit")
    node = answer_truly(first)
    second.keyboard.press("ArrowRight")
    expect(second.locator(".lead")).to_contain_text(f"labelled {TRUTH[node]} by now")
    assert press(second, "ArrowRight") == node
    answered = {node, answer_truly(second)}
    go(first, "Label")
    for key in ("Shift+ArrowRight", "Shift+ArrowLeft"):
        first.wait_for_timeout(GLANCE_MS)
        first.keyboard.press(key)
    answered.add(shown(first))
    # The second tap comes as soon as the next text is there.
    first.evaluate("""() => new Promise((done) => {
        const tap = () => document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "1", bubbles: true }));
        const watcher = new MutationObserver(() => setTimeout(() => done(tap(), watcher.disconnect())));
        watcher.observe(document.querySelector("#label-screen"), { childList: true });
        tap();
    })""")
    answered.add(shown(first))
    first.locator(".choice").first.dblclick(delay=100)
    expect(first.locator("#progress")).to_have_text(f"{len(answered)} labels")
    server.stop(signal.SIGKILL)
    before = shown(first)
    first.keyboard.press("1")
    for page in (first, second):
        expect(page.get_by_role("alert").get_by_text("lost its server")).to_be_visible()
    assert shown(first) == before
    labelling = tagpipe.label(UNLINKED, "tfidf", out=tmp_path / "project")
    assert set(labelling.labels.id) == answered and labelling.summary.skipped == 0


def test_browse_follows_the_log_and_touches_only_the_answer_that_it_shows(review, visit, tmp_path):
    tagpipe.label(UNLINKED, "tfidf", labels=dict(list(TRUTH.items())[:30]), out=tmp_path / "project")
    server = review(tmp_path / "project")
    page = visit(server)
    go(page, "Browse")
    page.get_by_label("Source").select_option("given")
    total, row = page.locator("#browse-screen > p"), page.locator("[data-node='0']")
    expect(total).to_have_text("30 texts")
    page.reload()
    server.ask("answer", node=100, labels=["fish"])
    expect(total).to_have_text("31 texts")

    def in_dialog(node, key):
        page.locator(f"[data-node='{node}']").click()
        page.get_by_role("dialog").wait_for()
        page.wait_for_timeout(GLANCE_MS)
        page.keyboard.press(key)

    in_dialog(0, "0")
    expect(row.locator(".chip")).to_have_text("none")
    in_dialog(1, "ArrowLeft")
    expect(page.locator("#said")).to_have_text("There is nothing to undo for this text.")
    page.keyboard.press("ArrowRight")
    row.click()
    page.get_by_role("button", name="Take the answer back").click()
    expect(row.locator(".chip.given")).to_have_text(TRUTH["n0"])
    expect(total).to_have_text("31 texts")

    page.route("**/api/*", lambda route: route.abort())
    page.get_by_role("link", name="Export").click()
    page.get_by_role("button", name="Write the files").click()
    expect(page.locator("main").get_by_role("alert")).to_contain_text("The export failed")
    page.get_by_role("link", name="Classes").click()
    expect(page.locator("main")).to_contain_text("The server did not answer")
    page.unroute("**/api/*")
    expect(page.get_by_role("heading", name="Your classes")).to_be_visible()


def test_groups_keep_their_words_and_typed_names_through_every_change(review, visit, tmp_path):
    tagpipe.label(UNLINKED, "tfidf", groups=5, out=tmp_path / "project")
    server = review(tmp_path / "project")
    groups, page = server.ask("classes")["groups"], visit(server)
    words = [", ".join(each["words"]) for each in groups]
    buttons = page.locator(".group button")
    for number, name in enumerate(["aa", "bb", "cc", "dd", "ee"]):
        page.locator(".group input").nth(number).fill(name)
        buttons.nth(number).click()
        expect(buttons.nth(number)).to_have_text("Added")
    page.get_by_label("Remove cc").dblclick(delay=100)
    expect(buttons.nth(2)).to_have_text("Add as a class")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Class to merge bb into").focus()
    page.get_by_label("Class to merge bb into").select_option("aa")
    page.get_by_role("button", name="Merge").click()
    expect(page.get_by_label("Name of bb")).to_have_count(0)
    page.get_by_label("Name of dd").fill("zz")
    page.get_by_role("link", name="Start labelling").click()
    page.wait_for_selector(".choice")
    assert {each["label"]: each["description"] for each in server.ask("classes")["classes"]} == {
        "aa": f"aa, {words[0]}; bb, {words[1]}",
        "ee": f"ee, {words[4]}",
        "zz": f"zz, {words[3]}",
    }

    go(page, "Classes")
    server.ask("change_class", action="edit", label="ee", seen=f"ee, {words[4]}", name="ee", description="newer")
    page.get_by_label("Name of ee").fill("ff")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Description of ee")).to_have_value("newer")
    page.locator(".group a").first.click()
    expect(page.locator("#browse-screen > p")).to_contain_text(f"{groups[0]['size']} texts")
    assert server.ask("classes")["classes"][1].items() >= {"label": "ff", "description": "newer"}.items()


def test_several_labels_among_hundreds_and_users_text_stays_text(review, visit, tmp_path):
    ids, texts = ([f"{MARKUP} {each}" for each in own] for own in (UNLINKED.ids, UNLINKED.texts))
    classes = {MARKUP: f"{MARKUP} wing", "3D fish": "fin"} | {f"topic {number}": "" for number in range(200)}
    graph = replace(UNLINKED, name=MARKUP, ids=ids, texts=texts)
    tagpipe.label(graph, "tfidf", classes=classes, groups=2, multi_label=True, out=tmp_path / "project")
    server = review(tmp_path / "project")
    page = visit(server)
    page.wait_for_selector(".choice")
    for typed, keys in [("3d", ["Enter"]), ("<img", ["Enter"]), ("TÓPIC  173", ["ArrowDown", "Enter"])]:
        page.keyboard.type(typed)
        for key in keys:
            page.keyboard.press(key)
    expect(page.locator("[aria-pressed=true]")).to_have_count(3)
    node = press(page, "Enter")
    for screen in ("Audit", "Overview", "Browse", "Classes"):
        go(page, screen)
        expect(page.locator("main").get_by_text(MARKUP).first).to_be_attached()
        assert page.locator("img").count() == 0
    server.stop()
    assert [(row["id"], row["label"]) for row in rows(tmp_path / "project" / "labels.csv")] == [
        (node, f"3D fish;{MARKUP};topic 173")
    ]
