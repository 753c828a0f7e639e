"""A queue whose first labels teach: every kind of score and cut, and what more labels will buy."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.logs import LOGS
from gatecal import Gate, GatecalError, Project
from gatecal.errors import GatecalWarning
from tests import topics
from tests.helpers import LETTERS_MODEL, example

pytestmark = pytest.mark.slow

SCORES = '[gates.g]\nkind = "scores"\ntraffic = "log.csv"\ntarget = { error = 0.05 }\n'


def right_answers(rows):
    return rows["text"].map(lambda text: f"answer {topics.topic_of(text)}")


def is_right(rows):
    return right_answers(rows) == rows["served_answer"]


def by_truth(rows):
    return rows["truth"]


@pytest.fixture
def router(folder):
    folder.write("pool.csv", topics.items(600))
    return topics.with_a_log(folder, topics.ROUTER)


def scores_log(folder, rows, keys=""):
    folder.write("log.csv", rows)
    return folder.configure(SCORES + keys)


def drawn(name, seed, count=6000):
    scores, right = LOGS[name].draw(seed, count)
    return pd.DataFrame({"score": scores, "truth": right * 1})


def assert_served_as_certified(folder, record, log):
    """`apply` decides the log as the record counted it, and the record can be made again."""
    actions = Project(folder.file).apply("g", log)["action"]
    escalated = (record["second_stage"] or record)["ambiguity_fraction"]
    assert (actions == "accept").mean() == pytest.approx(record["coverage"], abs=1e-9)
    assert record["coverage"]
    assert (actions == "escalate").mean() == pytest.approx(escalated, abs=1e-9)
    for command in (["verify", "--deep"], ["status"], ["show", "g"], ["report", "g", "-o", folder.path / "a.html"]):
        assert folder.cli(*command).code == 0, command
    return actions


@pytest.mark.parametrize(
    "keys",
    ['statistic = "learned"', 'statistic = "auto"', 'statistic = "learned"\nper_answer = true', "per_answer = true"],
)
def test_a_router_takes_every_score(router, keys):
    topics.give_labels(router.add(keys), 350, is_right)
    record = router.calibrate()
    assert_served_as_certified(router, record, topics.requests(3000).to_frame())
    accepted = topics.asked(Gate.open(router.file, "g"))
    assert record["coverage"] > 0.55
    assert (accepted["answer"] == right_answers(accepted)).mean() > 0.95
    assert record["queue"]["teaching"] < record["queue"]["labelled"]
    assert record["statistic"] != "auto"


def test_the_pool_teaches_a_better_score_and_a_weaker_queue_says_so(folder):
    folder.write("pool.csv", example("faq"))
    queries = example("queries")
    folder.write("log.csv", queries[["text"]])
    known = queries.set_index("text")["answer"]
    folder.configure(topics.ROUTER.replace(topics.MODEL, "").replace('"log"', '"log.csv"'))
    project = Project(folder.file)
    rows = project.label("g", count=10)
    assert 'statistic = "learned" would accept more' in project.label("g", take=rows.assign(label="")).message
    assert len(Project(folder.add('statistic = "learned"').file).label("g", count=100)) == 30
    topics.give_labels(folder, 300, lambda rows: rows["text"].map(known) == rows["served_answer"])
    record = folder.calibrate()
    assert record["learned"]["from_the_pool"]
    assert record["learned"]["rows"] == 30
    assert record["coverage"] > 0.45


def test_no_certifying_label_moves_the_score(router):
    topics.give_labels(router.add('statistic = "learned"'), 30, is_right)
    taught = router.calibrate()["learned"]["model"]
    topics.give_labels(router, 200, lambda rows: np.arange(len(rows)) % 3 > 0)
    assert router.calibrate()["learned"]["model"] == taught


def test_a_pair_gate_asks_where_its_fit_is_in_doubt_and_compares_fields(folder):
    random = np.random.default_rng(0)
    names = example("faq")["text"].sample(2400, replace=True, random_state=0).to_numpy()
    codes = random.integers(1000, 9999, 2400)
    same = random.random(2400) < 0.5
    other = np.where(same, codes, codes + random.integers(1, 9, 2400))
    log = pd.DataFrame({"name_a": names, "code_a": codes, "name_b": names + " ok", "code_b": other, "truth": same * 1})
    folder.write("log.csv", log)
    columns = 'columns = { text_a = ["name_a", "code_a"], text_b = ["name_b", "code_b"] }\nstatistic = "learned"'
    folder.configure(LETTERS_MODEL + SCORES.replace("scores", "pair") + columns)
    assert len(Project(folder.file).label("g")) <= 20
    topics.give_labels(folder, 260, by_truth)
    record = folder.calibrate()
    assert record["learned"]["model"]["fields"] == 2
    assert 70 < record["learned"]["rows"] <= 80
    accepted = assert_served_as_certified(folder, record, log) == "accept"
    assert record["coverage"] > 0.4
    assert log["truth"][accepted].mean() > 0.95


def test_a_scores_gate_learns_from_its_signals(folder):
    random = np.random.default_rng(0)
    truth = random.random(4000) < 0.6
    log = pd.DataFrame({name: random.normal(1.8 * truth) for name in ("cosine", "bm25")}).assign(truth=truth * 1)
    topics.give_labels(scores_log(folder, log, 'signals = ["cosine", "bm25"]'), 400, by_truth)
    accepted = assert_served_as_certified(folder, folder.calibrate(), log) == "accept"
    assert accepted.mean() > 0.35
    assert truth[accepted].mean() > 0.95


def test_each_slice_gets_a_cut_that_holds_in_it(folder):
    parts = {
        "en": drawn("router", 0, 4000),
        "de": drawn("router", 1, 3000).eval("score = score + 2"),
        "is": drawn("router", 2, 20),
    }
    log = pd.concat([rows.assign(slice=name) for name, rows in parts.items()], ignore_index=True)
    topics.give_labels(scores_log(folder, log, "per_slice = true"), 1000, by_truth)
    record = folder.calibrate()
    accepted = log[assert_served_as_certified(folder, record, log) == "accept"]
    cuts = {name: entry["t_high"] for name, entry in record["slices"].items()}
    assert set(cuts) == {"en", "de"}
    assert 1 < cuts["de"] - cuts["en"] < 3
    assert (accepted.groupby("slice")["truth"].mean() > 0.95).all()
    assert " in de" in folder.cli("show", "g").out


@pytest.mark.parametrize("distance", [False, True])
def test_a_second_stage_and_a_reject_cut(folder, distance):
    random = np.random.default_rng(0)
    truth = random.random(6000) < 0.5
    first = random.normal(1.5 * truth) * (-1 if distance else 1)
    log = pd.DataFrame({"score": first, "rerank": random.normal(3.5 * truth), "truth": truth * 1})
    keys = f'second_stage = {{ column = "rerank" }}\nlower_is_better = {str(distance).lower()}'
    scores_log(folder, log, keys).edit("error = 0.05", "error = 0.05, frr = 0.1")
    topics.give_labels(folder, 800, by_truth)
    record = folder.calibrate()
    actions = assert_served_as_certified(folder, record, log)
    assert record["second_stage"]["used"]
    assert record["coverage"] > 0.38
    assert truth[actions == "accept"].mean() > 0.95
    assert (actions == "reject").mean() > 0.35
    assert (actions == "reject")[truth].mean() < 0.1
    assert "at most 10% of the rows that it would be right to accept" in " ".join(folder.cli("show", "g").out.split())


def test_a_second_stage_that_adds_nothing_is_not_used(folder):
    log = drawn("router", 0).assign(rerank=np.random.default_rng(1).random(6000))
    topics.give_labels(scores_log(folder, log, 'second_stage = { column = "rerank" }'), 300, by_truth)
    record = folder.calibrate()
    assert record["verdict"] == "certified"
    assert not record["second_stage"]["used"]


def test_a_right_answer_stays_usable_under_another_model(router):
    project = Project(router.add('statistic = "learned"').file)
    for _ in range(4):
        rows = project.label("g", count=100)
        answers = right_answers(rows).where(rows["text"].map(topics.topic_of) < topics.TOPICS, "None")
        project.label("g", take=rows.assign(right_answer=answers.str.upper() + " "))
    before = router.calibrate()["queue"]["labelled"]
    router.write("pool.csv", topics.items(40, "fewer"))
    after = router.edit("topics:embed", "topics:embed_anew").calibrate()["queue"]
    assert (after["labelled"], after["outdated"]) == (before, 0)
    assert before > 250
    project.label("g", export=router.path / "all.csv")
    assert set(router.read("all.csv")["right_answer"]) <= {
        "none",
        *router.read("pool.csv")["answer"],
        *map("answer {}".format, range(20)),
    }
    assert project.label("g", take=router.path / "all.csv").taken == 0


def test_a_right_answer_that_contradicts_its_label_or_is_unknown(router):
    project = Project(router.file)
    rows = project.label("g", count=2)
    with pytest.raises(GatecalError, match=r"row 1: `label` calls the served answer .* right"):
        project.label("g", take=rows.assign(label=1, right_answer="none"))
    with pytest.warns(GatecalWarning, match="no answer 'answr 1'"):
        assert project.label("g", take=rows.assign(right_answer="answr 1")).taken == 2
    assert project.label("g", take=rows.assign(right_answer=rows["served_answer"])).taken == 2


def test_a_review_sheet_teaches_the_next_epoch(router):
    project = Project(router.add('statistic = "learned"').file)
    topics.give_labels(router, 250, is_right)
    first = router.calibrate()
    project.apply("g", topics.requests(500, "new").to_frame(), review=router.path / "review.csv")
    sheet = router.read("review.csv")
    router.write("review.csv", sheet.assign(label=is_right(sheet)))
    taken = router.cli("label", "g", "--take", router.path / "review.csv", "--json").json
    assert taken["taken"] == len(sheet) > 50
    assert "--teach" in taken["message"]
    same = router.calibrate()
    assert (same["learned"], same["coverage"]) == (first["learned"], first["coverage"])
    assert not project.label("g", take=project.label("g", teach=True, count=1).assign(label="")).certified
    assert router.calibrate()["learned"]["rows"] == 250 + len(sheet)
    assert project.show("g")["id"] == same["id"]
    topics.give_labels(router, 250, is_right)
    assert router.calibrate()["id"] == project.show("g")["id"] != same["id"]
    assert project.verify(deep=True).ok


def test_a_picked_row_does_not_teach_if_it_is_also_to_certify(router):
    project = Project(router.add('statistic = "learned"').file)
    router.calibrate()
    project.apply("g", topics.requests(3000).to_frame()[:400], review=router.path / "review.csv")
    sheet = router.read("review.csv")
    project.label("g", take=sheet.assign(label=is_right(sheet)))
    assert 50 < router.calibrate()["learned"]["rows"] < 150  # the scout is a quarter of the log


def test_a_queues_sheet_without_its_ids_is_not_taken_for_a_review(router):
    project = Project(router.file)
    with pytest.raises(GatecalError, match="queue_id"):
        project.label("g", take=project.label("g", count=3).assign(label=1).drop(columns="queue_id"))


def test_a_taken_sheet_may_be_written_over_until_it_is_saved_again(folder):
    scores_log(folder, drawn("router", 0))
    sheet = folder.path / "sheet.csv"
    for _ in range(2):
        assert folder.cli("label", "g", "-o", sheet, "-n", 5).code == 0
        folder.write("sheet.csv", folder.read("sheet.csv").eval("label = truth"))
        assert "holds labels" in folder.cli("label", "g", "-o", sheet).err
        assert folder.cli("label", "g", "--take", sheet, "--json").json["taken"] == 5
    folder.write("sheet.csv", folder.read("sheet.csv").eval("label = 1 - truth"))
    assert "holds labels" in folder.cli("label", "g", "-o", sheet).err


@pytest.mark.filterwarnings("ignore:The queue began")
def test_an_exhausted_queue_gives_a_frame_with_its_columns(folder):
    project = Project(scores_log(folder, drawn("router", 0, 200).assign(truth=1)).file)
    columns = list(project.label("g", count=1))
    topics.give_labels(folder, 500, by_truth)
    rows = project.label("g")
    assert rows.empty
    assert list(rows) == columns
    assert project.label("g", take=rows.assign(label=rows["truth"])).taken == 0


@pytest.mark.parametrize("share", [0.4, 0.25, 0.9])
def test_a_log_that_can_certify_is_never_given_up_on(folder, share):
    scores = np.random.default_rng(0).random(1000)
    project = Project(scores_log(folder, pd.DataFrame({"score": scores, "truth": (scores > 1 - share) * 1})).file)
    for count in (1, 5, 60, 30, 200):
        rows = project.label("g", count=count)
        done = project.label("g", take=rows.assign(label=rows["truth"]))
        assert done.certified or (done.worth_more and "labels" in done.message.partition(". ")[2])
    assert done.coverage > 0.8 * share


def test_the_forecast_holds_and_says_when_to_stop(folder):
    project = Project(scores_log(folder, drawn("router", 0, 20_000)).file)

    def standing():
        return project.label("g", take=project.label("g", count=1).assign(label=""))

    topics.give_labels(folder, 200, by_truth)
    before = standing()
    topics.give_labels(folder, 200, by_truth)
    soon, later = before.forecasts
    assert (soon.labels, later.labels) == (50, 200)
    assert later.low <= standing().coverage <= later.high
    assert before.worth_more
    assert "The next 50 labels are likely to certify" in before.message
    topics.give_labels(folder, 900, by_truth)
    assert not standing().worth_more
    assert "hardly worth it" in standing().message


def test_a_target_out_of_reach_is_named_early_with_one_that_is_not(folder):
    log = drawn("router", 0)
    log["truth"] *= np.random.default_rng(1).random(len(log)) > 0.12
    project = Project(scores_log(folder, log).file)
    topics.give_labels(folder, 120, by_truth)
    done = project.label("g", take=project.label("g", count=1).assign(label=""))
    assert not done.worth_more
    assert 0.12 < done.target_in_reach <= 0.3
    assert "No cut is in reach at 5%" in done.message
    topics.give_labels(folder.edit("0.05", str(done.target_in_reach)), 300, by_truth)
    assert folder.calibrate()["verdict"] == "certified"


@pytest.mark.filterwarnings("ignore:The queue began")
def test_real_users_messages_get_steady_advice_that_names_the_small_log(folder, public_data):
    pool, log = public_data.hint3_gate("sofmattress")
    folder.write("pool.csv", pool)
    folder.write("log.csv", log[["text"]])
    folder.configure(topics.ROUTER.replace(topics.MODEL, "").replace('"log"', '"log.csv"') + 'statistic = "learned"')
    known = dict(zip(log["text"].str.split().str.join(" "), log["answer"], strict=True))
    advised = []
    for _ in range(6):
        rows = Project(folder.file).label("g", count=30)
        answers = rows["text"].str.split().str.join(" ").map(known)
        done = Project(folder.file).label("g", take=rows.assign(label=answers == rows["served_answer"]))
        assert "in so small a log, a cut must accept at least 26%" in done.message
        advised += [done.target_in_reach] * bool(done.target_in_reach)
    assert advised == sorted(advised, reverse=True)
    assert f"error = {advised[-1]:g}, these labels already certify" in " ".join(folder.cli("status").out.split())
    assert folder.edit("0.05", str(advised[-1])).calibrate()["verdict"] == "certified"


def test_a_small_labelled_file_starts_from_the_pools_own_score(folder):
    folder.write("pool.csv", example("faq"))
    folder.write("few.csv", example("queries").sample(260, random_state=0))
    gate = '[pools.p]\ndata = "pool.csv"\n[gates.g]\nkind = "pool"\npool = "p"\ndata = "few.csv"\ntarget.error = 0.1\n'
    plain = folder.configure(gate).calibrate()
    record = folder.add('statistic = "learned"').calibrate()
    assert (record["statistic"], record["learned"]["rows"], record["selection"]) == ("learned", 0, None)
    assert record["coverage"] > plain["coverage"]
    assert "taught by the pool" in folder.cli("show", "g").out
    assert Project(folder.file).verify(deep=True).ok
