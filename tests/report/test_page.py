"""report.html in headless Chromium."""

import json
import shutil
import threading
from datetime import UTC, datetime

import pytest

from memory_toolkits.core.results import RetrievedText, Terms
from memory_toolkits.report import Leaderboard
from memory_toolkits.report.formats import explorer
from tests.support.harness import MODELS, layer_flags, leaderboard_rows, question_lines, start_memtk
from tests.support.runs import hits, make_run

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect
pytestmark = pytest.mark.slow

DESKTOP, PHONE = 1280, 375
LONG_CATEGORIES = [
    "recalling_the_reasons_behind_previous_updates", "provide_preference_aligned_recommendations",
    "contradiction_resolution", "track_full_preference_evolution",
]  # fmt: skip
OFFLINE_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("There is no chromium on PATH.")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens the report of `runs`, or the one in `tmp_path`. Any error or request fails the test."""
    page, problems = browser.new_page(), []
    address = (tmp_path / "report.html").as_uri()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(address) or problems.append(request.url)
    )

    def open_page(runs=None, width=DESKTOP, folder=None, view=""):
        if folder:
            shutil.copy(folder / "report.html", tmp_path)
        if runs is not None:
            Leaderboard(runs).write(tmp_path)
        page.set_viewport_size({"width": width, "height": 800})
        page.goto("about:blank")
        page.goto(address + view)
        return page

    yield open_page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def full_report(tmp_path_factory):
    """Two datasets, with repeats, errata, options, a rubric, long evidence and long categories."""
    folder, runs = tmp_path_factory.mktemp("report"), []
    for name, right, more in (
        ("Strong", 15, {}),
        ("Strong2", 13, {"label": "Strong", "repeat_of": "Strong"}),
        ("Weak", 5, {}),
    ):
        runs.append(run := make_run(name, hits(right), **more))
        history = run.trajectories[0]
        choice, rubric, long = history.questions[:3]
        choice.choices, choice.chosen = ("Lead", "Gold"), "Lead" if name == "Weak" else "Gold"
        rubric.rubric, rubric.rubric_marks = ("Names the city", "Gives the year"), (1.0, 0.5)
        long.evidence, history.evidence_turns["D2"] = ["D2"], "A long turn. " * 900
        for question, category in zip(history.questions, LONG_CATEGORIES, strict=False):
            question.category = category
    runs.append(make_run("Elsewhere", hits(9), dataset="Other", label="Weak", layer="Weak"))
    fault = {"question": "Question 3 about t0?", "golden_answer": "Gold", "error_type": "ANY"}
    (folder / "errata.json").write_text(json.dumps([{"question_id": "qa3", **fault}]))
    Leaderboard(runs, errata=folder / "errata.json").write(folder)
    return folder


def ranked_labels(page):
    ranking = page.get_by_role("region", name="Ranking")
    return ranking.locator("tbody th > span:first-child").all_text_contents()


def open_first_question(page):
    page.locator(".question summary").first.click()
    expect(page.locator(".side")).to_have_count(2)
    return page.locator(".side").all()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_report_of_a_run_on_the_sample(open_report, memtk, server, tmp_path, width):
    layers = layer_flags("NaiveRAG", "FullContext", "Oracle", "NoMemory")
    status, output = memtk("run", *layers, *MODELS, "--output-dir", tmp_path)
    assert status == 0, output
    rows, page = leaderboard_rows(tmp_path), open_report(width=width)

    assert ranked_labels(page) == [row["label"] for row in rows]
    scores = [f"{row['metrics']['judge_accuracy']:.3f}" for row in rows]
    expect(page.locator(".headline .value")).to_have_text(scores)
    for title in ("Ranking", "Against the controls"):
        expect(page.get_by_role("region", name=title).locator(".badge.control")).to_have_count(2)
    expect(page.locator("svg .mark")).to_have_count(12)
    page.get_by_label("Layer A").select_option("FullContext")
    page.get_by_label("Layer B").select_option("NoMemory (control)")
    everything, nothing = open_first_question(page)
    expect(everything.locator("li.evidence").first).to_be_visible()
    expect(nothing.locator("li")).to_have_count(0)
    expect(page.locator("#settings")).to_contain_text("gpt-4o-mini")
    assert not overflows(page)


def test_the_report_of_a_retrieval_run_on_locomo(open_report, memtk, server, shared_data, tmp_path):
    dataset = ["--dataset-type", "LoCoMo", "--dataset-path", shared_data / "locomo10.json"]
    layers = layer_flags("FullContext", "Oracle")
    status, output = memtk("run", "--retrieval-only", *dataset, *layers, "--output-dir", tmp_path)
    assert status == 0, output
    page = open_report()

    expect(page.get_by_role("status")).to_have_text("1–15 of 1,540")
    page.get_by_label("Category", exact=True).select_option("temporal")
    temporal = sum(line["category"] == "temporal" for line in question_lines(tmp_path)) // 2
    expect(page.get_by_role("status")).to_have_text(f"1–15 of {temporal}")
    everything, _ = open_first_question(page)
    everything.get_by_role("button", name="Show all 419 memories").click()
    expect(everything.locator("li")).to_have_count(419)
    expect(everything.locator("li.evidence")).to_have_count(1)


def test_sorting_keeps_missing_scores_last(open_report):
    runs = [make_run("B", hits(15)), make_run("C", hits(5)), make_run("A", hits(9), metric="f1")]
    page = open_report(runs)
    orders = []
    for title in ("Judge accuracy", "Judge accuracy", "Layer"):
        page.locator("#ranking").get_by_role("button", name=title).click()
        orders.append("".join(ranked_labels(page)))
    assert orders == ["BCA", "CBA", "ABC"]


def test_the_explorer_filters_and_sets_two_layers_side_by_side(open_report):
    weak = make_run("Weak", hits(5))
    weak.trajectories[0].questions[5].cut = [2]
    page = open_report([make_run("Strong", hits(15)), weak])
    count = page.get_by_role("status")

    page.get_by_role("button", name="Next").click()
    expect(count).to_have_text("16–30 of 120")
    page.get_by_label("Cause").select_option("Not retrieved")
    expect(count).to_have_text("1–15 of 87")
    page.get_by_label("Outcome").select_option("A scores higher")
    expect(count).to_have_text("1–15 of 60")
    page.get_by_label("Category", exact=True).select_option("odd")
    page.get_by_label("Search").fill("ABOUT t0")
    expect(count).to_have_text("1–5 of 5")
    strong, weak = open_first_question(page)
    expect(page.locator(".question .body").first).to_contain_text("The gold turn of t0")
    expect(strong.locator("li.evidence p")).to_have_text(["Memory 1 of t0"])
    expect(weak.locator("li.evidence")).to_have_count(0)
    expect(weak.locator(".cut")).to_have_text(["Memory 2 of t0"])
    expect(weak.locator("h4")).to_contain_text("Not retrieved")


def test_groups_failures_and_unfinished_work_are_marked(open_report):
    broken = make_run("Broken", [[None, 1], [1, 1]])
    del broken.trajectories[1]
    other = make_run("Other", hits(5), metric="evidence_recall", terms=Terms())
    page = open_report([make_run("Whole", [[1, 0], [1, 1]]), broken, other])

    expect(page.locator("#ranking .badge")).to_have_text(["incomplete"])
    expect(page.locator(".caveats")).to_contain_text(
        "1 failed (answer: refusal x1), 2 not finished"
    )
    page.get_by_label("Outcome").select_option("Failed or unfinished")
    expect(page.get_by_role("status")).to_have_text("1–3 of 3")
    expect(open_first_question(page)[1]).to_contain_text("the model declined")
    page.get_by_label("Group 2").check()
    assert ranked_labels(page) == ["Other"]
    expect(page.locator(".caveats")).to_contain_text("Not comparable with group 1")


def test_all_text_stays_text(open_report):
    text = "</script><!--<script><em>$data ${x} &amp;\"'</em>" + "w" * 200
    run = make_run(text, hits(5), dataset=text, notes=[text], settings={"__proto__": text})
    first = run.trajectories[0]
    first.memories[1].shown = first.evidence_turns["D1"] = text
    for name in ("question", "answer", "category", "prediction", "judge_reply", "question_id"):
        setattr(first.questions[0], name, text)
    page = open_report([run], width=PHONE)

    side, _ = open_first_question(page)
    assert ranked_labels(page) == [text]
    assert side.locator("dd, .evidence p").all_text_contents() == [text] * 3
    expect(page.locator("em")).to_have_count(0)
    assert not overflows(page)


def test_a_row_too_large_for_the_page_keeps_its_evidence(open_report, monkeypatch):
    monkeypatch.setattr(explorer, "ROW_TEXT_LIMIT", 100)
    run = make_run("Everything", [[1]])
    run.trajectories[0].memories = [
        RetrievedText(shown=f"Turn {50 - number}", source_ids=[f"D{50 - number}"], ranked=False)
        for number in range(50)
    ]
    run.trajectories[0].questions[0].retrieved = list(range(50))

    side, _ = open_first_question(open_report([run]))
    expect(side.locator("li")).to_have_count(11)
    expect(side.locator("li.evidence")).to_have_attribute("value", "50")
    expect(side).to_contain_text("Too large for one page")


def test_a_report_without_results(open_report):
    expect(open_report([]).locator("header")).to_contain_text("No results yet.")
    unstarted = make_run("A", [], expected={"t0": ["t0:0"]})
    expect(open_report([unstarted]).locator("#ranking")).to_contain_text("1 not finished")


def test_the_view_survives_reload_and_back(open_report):
    runs = [make_run(f"{name}{n}", hits(4 * n), dataset=name) for name in "XY" for n in (1, 2, 3)]
    page = open_report(runs)
    page.get_by_role("radio").nth(1).check()
    page.get_by_label("Layer A").select_option("Y1")
    page.get_by_label("Layer B").select_option("Y3")
    page.get_by_label("Outcome").select_option("B scores higher")
    page.get_by_role("button", name="Next").click()
    page.get_by_role("link", name="Questions").click()

    def leave_and_return():
        page.goto("about:blank")
        page.go_back()

    for restore in (page.reload, leave_and_return):
        restore()
        expect(page.get_by_role("radio").nth(1)).to_be_checked()
        assert ranked_labels(page) == ["Y3", "Y2", "Y1"]
        expect(page.get_by_role("status")).to_have_text("16–30 of 48")
        expect(page.get_by_label("Layer A")).to_have_value("Y1")
    page.go_back()
    expect(page.get_by_role("radio").first).to_be_checked()
    assert ranked_labels(page) == ["X3", "X2", "X1"]


def test_a_sweep_of_k(open_report, memtk, server, tmp_path):
    sweep = [word for k in (10, 20, 3) for word in ("--top-k", k)]
    layers = layer_flags("NaiveRAG", "FullContext")
    assert memtk("run", *layers, *sweep, *MODELS, "--output-dir", tmp_path)[0] == 0
    page = open_report()
    names = ["FullContext", *(f"NaiveRAG top_k={k}" for k in (3, 10, 20))]
    expect(page.get_by_label("Layer A").locator("option")).to_have_text(names)
    expect(page.locator("svg .sweep")).to_have_count(4)
    expect(page.locator("figcaption").last).to_have_text("Judge accuracy by top_k")
    expect(page.locator(".caveats")).to_contain_text("The same for k = 3, 10, 20")


def test_a_run_stopped_halfway_is_marked_and_its_questions_are_listed(open_report):
    run = make_run("Half", hits(5))
    del run.trajectories[3:]
    page = open_report([run])
    expect(page.locator("svg .mark.partial")).to_have_count(3)
    page.get_by_label("Outcome").select_option("Failed or unfinished")
    expect(page.get_by_role("status")).to_have_text("1–15 of 60")


def test_one_history_is_not_tested(open_report):
    page = open_report([make_run(f"R{n}", hits(n, trajectories=1)) for n in (2, 11)])
    expect(page.locator("#ranking")).to_contain_text("not tested")
    expect(page.locator("#ranking")).not_to_contain_text("cannot be told apart")


def test_a_phone_shows_both_answers_before_the_memories(open_report):
    page = open_report([make_run(name, hits(5)) for name in ("MemZeroGraph", "B")], PHONE)
    open_first_question(page)
    answers = [each.bounding_box()["y"] for each in page.locator(".said").all()]
    assert max(answers) < page.locator(".found").first.bounding_box()["y"]
    assert not overflows(page)


def focus(page):
    return page.locator(":focus")


def test_the_overview_and_the_result_come_first(open_report, full_report):
    page = open_report(folder=full_report)
    cells = page.locator(".overview tbody tr > *")
    expect(cells).to_have_text(["Strong", "0.725", "-", "Weak", "0.275", "0.475"])
    expect(page.locator(".finding")).to_contain_text("Strong leads")
    expect(page.locator(".finding")).to_be_in_viewport()


def test_a_sorting_and_an_open_question_are_in_the_address(open_report, full_report):
    page = open_report(folder=full_report)
    for _ in range(2):
        page.locator("#ranking").get_by_role("button", name="Judge accuracy").click()
    page.get_by_role("button", name="Next").click()
    open_first_question(page)
    link = "#" + page.url.partition("#")[2]
    page.go_back()
    expect(page.locator(".side")).to_have_count(0)
    assert ranked_labels(page) == ["Weak", "Strong"]

    page = open_report(view=link)
    assert ranked_labels(page) == ["Weak", "Strong"]
    expect(focus(page)).to_contain_text("Question 15 about t0?")
    expect(page.locator(".side").first).to_be_in_viewport()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_link_follows_its_row_or_says_that_it_is_gone(open_report, full_report):
    page = open_report(folder=full_report, view="#group=1&a=Elsewhere&b=Removed&question=t9:9")
    expect(page.get_by_role("radio").nth(1)).to_be_checked()
    expect(page.get_by_role("alert")).to_contain_text("the row Removed, which is no longer")
    expect(page.get_by_role("alert")).to_contain_text("the question t9:9")
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_options_and_rubrics_are_shown_with_their_verdicts(open_report, full_report):
    page = open_report(folder=full_report, view="#question=t0:0&question=t0:1")
    expect(page.locator(".options li")).to_have_text(["LeadB chose this", "GoldrightA chose this"])
    items = page.locator(".rubric").first.locator("li")
    expect(items).to_have_text(["Names the citymet", "Gives the yearhalf met"])


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_long_evidence_is_folded_and_long_names_are_whole(open_report, full_report, width):
    page = open_report(width=width, folder=full_report, view="#question=t0:2")
    expect(page.locator(".said").first).to_be_in_viewport()
    expect(page.get_by_text("A long turn.")).to_be_hidden()
    page.get_by_text("Evidence (1 turn)").click()
    expect(page.get_by_text("A long turn.")).to_be_visible()
    heading = page.get_by_role("columnheader", name="recalling the reasons behind previous updates")
    assert heading.bounding_box()["width"] < 220
    is_cut = "(cells) => cells.some((cell) => cell.scrollWidth > cell.clientWidth + 1)"
    assert not page.locator("#scores th").evaluate_all(is_cut) and not overflows(page)


def test_repeats_and_errata_stand_in_the_ranking(open_report, full_report):
    page = open_report(folder=full_report)
    expect(page.locator("#ranking .repeats")).to_have_text(["2 repeats, ± 0.071"])
    headings = page.locator("#ranking .layers thead th").all_text_contents()
    assert headings[2:4] == ["Judge accuracy", "Without errata"]
    expect(page.locator(".question.faulty")).to_contain_text(["Question 3 about t0?"])
    marked = [
        line["question_id"] for line in question_lines(full_report) if line.get("faulty_gold")
    ]
    assert marked == ["t0:3"] * 4


def test_the_focus_follows_the_keyboard(open_report, full_report):
    page = open_report(folder=full_report)
    page.get_by_role("link", name="Questions").press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Layer A")).to_be_focused()
    summary = page.locator(".question > summary").first
    for key in ("Escape", "Enter"):
        summary.press("Enter")
        expect(summary).to_be_focused()
        page.get_by_role("button", name="Close").press(key)
        expect(page.locator(".side")).to_have_count(0)
        expect(summary).to_be_focused()
    for name in ("Next", "Previous"):
        page.get_by_role("button", name=name, exact=True).press("Enter")
    expect(focus(page)).to_have_text("Next")


def test_a_killed_run_is_on_the_dated_page(open_report, memtk, server, tmp_path):
    command = ["run", "--dataset-type", "BEAM", *MODELS, "--output-dir", tmp_path]
    assert memtk(*command, *layer_flags("FullContext"))[0] == 0
    asked, killed = threading.Event(), threading.Event()
    server.intercept = lambda request: asked.set() or (killed.wait(60) and None)
    with start_memtk(*command, *layer_flags("NaiveRAG")) as second:
        assert asked.wait(60)
        second.kill()
    killed.set()

    page = open_report()
    expect(page.locator("#written")).to_contain_text(f"Written on {datetime.now(UTC):%Y-}")
    expect(page.locator("#ranking .unranked th")).to_have_text(["NaiveRAGincomplete"])
    expect(page.locator(".caveats")).to_contain_text(
        "BEAM's chats were read whole, from chat.json."
    )
    expect(open_first_question(page)[0].locator(".rubric .badge").first).to_contain_text("met")
