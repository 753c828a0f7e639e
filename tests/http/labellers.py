"""A person at the labelling page, in Chromium, and the projects that they label."""

import pandas as pd
from playwright.sync_api import expect

from gatecal import Project
from tests.helpers import LETTERS_MODEL, example, score_rows, wait_for

expect.set_options(timeout=60_000)

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True}
QUERIES = example("queries").drop_duplicates("text")
TRUTH = dict(zip(QUERIES["text"], QUERIES["answer"].where(QUERIES["label"] == 1), strict=True))
ROUTER = """
[pools.faq]
data = "faq.csv"
[gates.g]
kind = "pool"
pool = "faq"
traffic = "log.csv"
statistic = "support"
target.error = 0.15
"""


class Person:
    """The clock of their browser stands still, and moves only when they take their time."""

    def __init__(self, page, server, name, token=None):
        self.page = page
        page.goto(server.address)
        page.locator("#name").fill(name)
        if token:
            page.locator("#token").fill(token)
        page.keyboard.press("Enter")

    @property
    def row(self):
        expect(self.page.locator("#card")).to_be_visible()
        return self.page.locator("#card").get_attribute("data-row")

    @property
    def has_a_row(self):
        return self.page.locator("#card").is_visible()

    @property
    def texts(self):
        assert self.row
        return self.page.locator("#card .large").all_text_contents()

    def sees(self, text, where="body"):
        expect(self.page.locator(where)).to_contain_text(text, use_inner_text=True)

    def looks(self):
        """Take the moment after which a press counts."""
        self.page.locator('#bar[aria-busy="false"]').wait_for(state="attached")
        self.page.clock.run_for(600)

    def waits_for(self, condition, what):
        """Sit at the page, which renews its rows and hears the news every ten seconds."""

        def has_happened():
            self.page.keyboard.press("Shift")  # Without a sign of life, the page would pause.
            self.page.clock.fast_forward(10_000)
            return condition()

        wait_for(has_happened, what)

    def waits_to_see(self, text, where="body"):
        self.waits_for(lambda: text in self.page.inner_text(where), text)

    def press(self, key):
        row = self.row
        self.looks()
        self.page.keyboard.press(key)
        self.moves_on_from(row)
        return row

    def undo(self):
        self.looks()
        self.page.keyboard.press("u")
        self.sees("Undone", "#stored")
        self.looks()

    def moves_on_from(self, row):
        self.page.locator(f'#card:not([data-row="{row}"])').wait_for(state="attached")

    def judge(self):
        text, answer = self.texts
        return self.press("y" if TRUTH[text] == answer else "n")

    def click(self, name):
        self.looks()
        self.page.get_by_role("button", name=name).click()

    def turn_to(self, task):
        self.click(task)
        self.sees(task, '#tasks [aria-current="true"]')


def new_browser(chromium, **screen):
    """Return what is one person's browser: its tabs share their storage and their clock."""
    context = chromium.new_context(**screen)
    context.clock.install(time=0)
    context.clock.pause_at(3600)
    return context


def router(folder, model=LETTERS_MODEL, suffix=""):
    folder.write("faq.csv", example("faq").assign(answer=lambda rows: rows["answer"] + suffix))
    folder.write("log.csv", QUERIES[["text"]] + suffix)
    return folder.configure(model + ROUTER)


def certified_scores(folder, requests=100):
    folder.write("scores.csv", score_rows(shift=4))
    folder.write("log.csv", pd.DataFrame({"score": 5 + pd.RangeIndex(requests) / 99, "ticket": range(requests)}))
    folder.configure('[gates.g]\nkind = "scores"\ndata = "scores.csv"\ntraffic = "log.csv"\ntarget.error = 0.05')
    folder.calibrate()
    return folder


def customers(folder):
    folder.write("rows.csv", example("customers").drop(columns="person"))
    return folder.configure('[gates.g]\nkind = "table"\nrows = "rows.csv"')


def train_on_customers(folder):
    project = Project(folder.file)
    person = example("customers").set_index("id")["person"]
    for _ in range(5):
        pairs = project.label("g", count=20)
        project.label("g", take=pairs.assign(label=pairs["id_a"].map(person) == pairs["id_b"].map(person)))


def questions(folder):
    folder.write("passages.csv", example("passages"))
    folder.write("log.csv", example("questions")[["text"]].drop_duplicates())
    gate = '[pools.p]\ndata = "passages.csv"\n[gates.g]\nkind = "context"\npool = "p"\ntraffic = "log.csv"\n'
    return folder.configure(LETTERS_MODEL + gate)


def disagree(folder, count, yes="dee", no="eli"):
    project = Project(folder.file)
    sheet = project.label("g", count=count, by=yes)
    project.label("g", take=sheet.assign(label=1), by=yes)
    project.label("g", take=sheet.assign(label=0), by=no)


def ledger(folder):
    with folder.workspace() as workspace:
        return workspace.project.labelling("g").ledger.read()


def journal(folder):
    return ledger(folder).given


def standing(folder):
    return {name: row.label for name, row in ledger(folder).standing().items()}
