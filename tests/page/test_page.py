"""The live page in headless Chromium. With SCREENSHOTS=DIR, each test leaves a picture there."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import KazooException
from playwright.sync_api import expect, sync_playwright
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from cluster import Quorlock
from processes import PATIENCE, Process, until

PROGRAM = Path(os.environ.get("QUORLOCK_BIN", Path(__file__).parents[2] / "target/debug/quorlock"))
MARKUP = "<img src=x onerror=\"document.title='ran'\"> '库存' &amp;"
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, request):
    """Also checks that a page throws nothing, and asks only its own node."""
    opened, faults = [], []

    def open_(origin, at="", **options):
        page = browser.new_page(**{"viewport": {"width": 1180, "height": 400}, **options})
        page.on("pageerror", faults.append)
        page.on("request", lambda it: it.url.startswith(origin) or faults.append(it.url))
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        opened.append(page)
        page.goto(origin + at)
        return page

    yield open_
    if folder := os.environ.get("SCREENSHOTS"):
        opened[-1].screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)
    for page in opened:
        page.close()
    assert not faults


class Site:
    def __init__(self, cluster, folder, stack):
        self.cluster, self.folder, self.stack, self.flags = cluster, folder, stack, []

    def command(self, verb, *arguments):
        return self.cluster.command(verb, *self.flags, *arguments)

    def run(self, *arguments):
        return subprocess.check_output(self.command(*arguments), text=True, timeout=PATIENCE)

    def spawn(self, *arguments):
        process = Process(self.command(*arguments), self.folder / "clients.log")
        self.stack.callback(process.kill)
        return process

    def queue(self, lock, label, *flags):
        """Joins a queue, and holds until the test ends."""
        before = self.run("who", lock).count("\n")
        job = self.spawn("lock", "--label", label, *flags, lock, "--", "cat")
        until("it is in the queue", lambda: self.run("who", lock).count("\n") > before)
        return job

    def kazoo(self):
        client = KazooClient(self.cluster.hosts, timeout=60)
        client.start(PATIENCE)
        self.stack.callback(client.stop)
        return client

    def turn_tls_on(self):
        """Returns the login of a user who may read only /shop."""
        tls = self.folder / "tls"
        subprocess.check_output([PROGRAM, "certs", tls, "--node", "127.0.0.1"])
        self.run("user", "add", "shop")
        self.run("user", "grant", "shop", "read", "shop")
        secret = self.run("user", "secret", "shop").strip().removeprefix("shop:")
        self.cluster.restart_with(
            "--tls-ca", tls / "ca.pem", "--tls-cert", tls / "node-127.0.0.1.pem"
        )
        self.flags = [
            "--ca",
            tls / "ca.pem",
            "--cert",
            tls / "admin.pem",
            "--connect-timeout",
            "60s",
        ]
        return {"username": "shop", "password": secret}

    def follower(self):
        leader = self.cluster.leader()
        return next(node for node in self.cluster.nodes if node is not leader)


@pytest.fixture
def site(tmp_path):
    with Quorlock(tmp_path, PROGRAM) as cluster, ExitStack() as stack:
        yield Site(cluster, tmp_path, stack)


def column(page, table, heading):
    return page.locator(f"#{table} td[data-key='{heading}']")


def entry(client, lock, mark="__lock__", label=b""):
    return client.create(
        f"{lock}/{'0' * 32}{mark}", label, ephemeral=True, sequence=True, makepath=True
    )


def wait_for(lock):
    with suppress(KazooException):
        lock.acquire()


def test_a_deadlock_is_named_while_it_lasts(site, open_page):
    page = open_page(f"http://{site.follower().http_address}/")
    one, other = site.kazoo(), site.kazoo()
    held = one.Lock(f"/{MARKUP}")
    held.acquire()
    other.Lock("/b").acquire()
    waits = [one.Lock("/b"), other.Lock(f"/{MARKUP}")]
    for lock in waits:
        threading.Thread(target=wait_for, args=[lock], daemon=True).start()
    expect(column(page, "deadlocks", "Waits for")).to_have_text([f"/{MARKUP}", "/b"])
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/deadlock.png", full_page=True)
    held.release()
    expect(page.get_by_text("Possible deadlock")).to_be_hidden()


def test_a_follower_shows_the_members_the_queues_and_each_change(site, open_page):
    page = open_page(f"http://{site.follower().http_address}/")
    expect(page.locator("#found")).to_have_text("No lock is held.")
    site.run("bench", "--shape", "hot", "--duration", "3s")
    site.queue("stock/sku-1042", "recount")
    for label in ["report: sales", "report: stock"]:
        site.queue("stock/sku-1042", label, "--shared")
    site.queue("stock/sku-1042", "restock")
    site.queue("stock/sku-1042", "recount again")
    site.kazoo().Lock("/jobs/invoices", "billing-2").acquire()
    site.queue("jobs/invoices", "invoice run")
    site.queue("jobs/nightly", "backup.sh")
    site.run("evict", "jobs/nightly", "--reason", "hung on a dead mount")
    site.queue("jobs/nightly", "backup.sh")

    expect(column(page, "found", "Lock")).to_have_text(
        ["/stock/sku-1042", "/jobs/invoices", "/jobs/nightly"]
    )
    assert sorted(column(page, "members", "Role").all_inner_texts()) == ["follower"] * 2 + [
        "leader"
    ]
    expect(column(page, "members", "Lag in entries")).to_have_text([re.compile(r"^\d+$")] * 3)
    expect(column(page, "members", "Version")).to_have_text([re.compile(r"^\d+\.\d+\.\d+$")] * 3)
    expect(page.locator("#node")).to_contain_text(re.compile(r"cluster version [2-9]"))
    expect(column(page, "history", "Why")).to_have_text(["hung on a dead mount"])
    for kind in ["grants", "waits"]:
        expect(page.locator(f"#plots .{kind}")).to_have_attribute("d", re.compile("^M"))

    page.locator("#found").get_by_text("/jobs/invoices").click()
    expect(column(page, "chosen", "Label")).to_have_text(["billing-2", "invoice run"])
    expect(column(page, "holders", "Client")).to_have_text("127.0.0.1 (ZooKeeper)")
    page.go_back()
    expect(page.locator("#chosen-panel")).to_be_hidden()
    page.locator("#found").get_by_text("/stock/sku-1042").click()
    expect(column(page, "waiters", "Waits for")).to_have_text(["#0", "#0", "#2", "#3"])
    links = page.locator(".arrow").evaluate_all("all => all.map(it => it.dataset.link)")
    assert links == ["1>0", "2>0", "3>2", "4>3"]


def test_a_search_finds_part_of_a_name_and_every_list_goes_on(site, open_page):
    client = site.kazoo()
    for number in range(45):
        entry(client, f"/orders/N{number}")
    for _ in range(50):
        entry(client, "/report", "__rlock__")
    entry(client, "/report", label=b"the writer")
    entry(
        client, "/mail/" + subprocess.check_output([PROGRAM, "escape", "a/b@c"], text=True).strip()
    )
    page = open_page(f"http://{site.follower().http_address}/")
    expect(page.get_by_label("locks")).to_contain_text("1 to 20 of 47")
    expect(column(page, "found", "Holder").first).to_contain_text("and 49 more")
    page.get_by_label("Search").fill("ers/n")
    expect(page.get_by_label("locks")).to_contain_text("1 to 20 of 45")
    page.get_by_label("locks").get_by_text("Next").click()
    expect(column(page, "found", "Lock")).to_have_text([f"/orders/N{n}" for n in range(20, 40)])
    page.get_by_label("Search").fill("a/b@")
    expect(column(page, "found", "Lock")).to_have_text([re.compile("/mail/.*a/b@c")])
    page.get_by_label("Search").fill("port")
    page.locator("#found").get_by_text("/report").click()
    expect(column(page, "waiters", "Label")).to_have_text(["the writer"])
    page.get_by_label("holders").get_by_text("Last").click()
    page.reload()
    expect(page.locator("#holders h3")).to_have_text("50 holders")
    expect(column(page, "holders", "Entry")).to_have_text([f"#{n}" for n in range(40, 50)])


def test_the_lock_on_show_is_the_one_in_the_address_with_its_history(site, open_page):
    site.queue("a", "first", "--at-least", "1h").kill()
    site.queue("busy", "one")
    site.queue("busy", "two")
    origin = f"http://{site.follower().http_address}/"
    page = open_page(origin, "#lock=a")
    expect(column(page, "holders", "Label")).to_have_text(["first"])
    site.run("evict", "busy", "--reason", "elsewhere")
    site.run("evict", "a", "--reason", "stuck")
    expect(column(page, "its-history", "Why").last).to_have_text("stuck")
    expect(page.locator("#holders h3")).to_have_text("0 holders")
    expect(page.locator("#lock")).to_have_text("/a")
    expect(page.locator("#its-history")).not_to_contain_text("elsewhere")

    page.goto(f"{origin}#lock=a//b")
    expect(page.locator("#chosen .refused")).to_contain_text("a//b")
    site.queue("new", "since")
    expect(page.locator("#found")).to_contain_text("/new")
    expect(page.locator("#problem")).to_be_hidden()


def test_it_says_what_who_says(site, open_page):
    site.run("lock", "--at-least", "1h", "done", "--", "true")
    site.queue("frozen", "job", "--session-timeout", "10m").kill()
    site.run("evict", "frozen", "--no-wait")
    site.spawn("elect", "primary", "10.0.0.7:5432")
    one, other = site.kazoo(), site.kazoo()
    for client, name in [(one, "ann"), (other, "ben")]:
        client.Semaphore("/pool", name, max_leases=3).acquire()
    # A client that waits for a permit holds this mutex meanwhile.
    one.Lock("/pool-__lock__", "cid").acquire()

    # Curator's semaphore, with two holders and a third client that waits with the mutex.
    def curator(client, under, mark):
        name = f"/curator/{under}/_c_{uuid.uuid4()}-{mark}-"
        client.create(name, ephemeral=True, sequence=True, makepath=True)

    for client, under, mark in [
        (one, "leases", "lease"),
        (other, "leases", "lease"),
        (other, "locks", "lock"),
        (other, "leases", "lease"),
    ]:
        curator(client, under, mark)

    origin = f"http://{site.follower().http_address}/"
    page = open_page(origin)
    expect(column(page, "found", "Value").filter(has_text="10.")).to_have_text("10.0.0.7:5432")
    assert "10.0.0.7:5432" in site.run("who", "primary")
    for state in ["released", "revoked"]:
        expect(page.locator(f"#found .{state}")).to_have_count(1)
    for lock, states in {
        "/done": ["released"],
        "/frozen": ["revoked"],
        "/pool": ["holding"] * 2,
        "/curator/leases": ["holding", "holding", "waiting"],
    }.items():
        page.goto(f"{origin}#lock={lock}")
        expect(page.locator("#lock")).to_have_text(lock)
        expect(column(page, "chosen", "State")).to_have_text(states)
        (said,) = json.loads(site.run("who", "--json", lock))["locks"]
        rows = said["holders"] + said["waiters"]
        assert [it["state"] for it in rows] == states
        expect(column(page, "chosen", "Token")).to_have_text([str(it["token"]) for it in rows])

    # Whoever comes upon the waiters of kazoo's semaphore sees its holders too.
    page.goto(f"{origin}#lock=/pool-__lock__")
    expect(column(page, "chosen", "State")).to_have_count(3)
    everything = {it["path"]: it for it in json.loads(site.run("who", "--json"))["locks"]}
    assert sorted(it["label"] for it in everything["/pool"]["holders"]) == ["ann", "ben"]


def test_a_refresh_keeps_the_focus_and_the_selection_as_rows_come_and_move(site, open_page):
    client = site.kazoo()
    for name in "abc":
        entry(client, f"/{name}", label=f"label of {name}".encode())
    page = open_page(f"http://{site.follower().http_address}/")
    link = page.locator("#found").get_by_text("/c", exact=True)
    link.focus()
    page.get_by_text("label of c").evaluate("it => getSelection().selectAllChildren(it)")
    for name, order in [("c", "cab"), ("d", "cabd"), ("a", "acbd")]:
        entry(client, f"/{name}")
        expect(column(page, "found", "Lock")).to_have_text([f"/{it}" for it in order])
        expect(link).to_be_focused()
        assert page.evaluate("getSelection().toString()") == "label of c"
    page.keyboard.press("Enter")
    expect(page.locator("#lock")).to_be_focused()
    expect(page.locator("#lock")).to_have_text("/c")


@pytest.mark.parametrize("device", [PHONE, {}], ids=["phone", "desktop"])
def test_long_texts_are_whole_a_tap_leads_to_the_queue_and_a_warning_stays_in_view(
    site, open_page, device
):
    client, lock, label = (
        site.kazoo(),
        "/tenants/" + "0123456789abcdef" * 8,
        "restock " * 20 + "x" * 90,
    )
    for number in range(8):
        entry(client, f"/orders/{number}", label=b"checkout")
    site.queue(lock, label)
    site.run("evict", lock, "--reason", "y" * 200)
    site.queue(lock, label)
    node = site.follower()
    page = open_page(f"http://{node.http_address}/", **device)
    link = page.locator("#found").get_by_text(lock)
    link.tap() if device else link.click()
    expect(column(page, "holders", "Client")).to_be_in_viewport(ratio=1)
    expect(column(page, "holders", "Label")).to_have_text(label)
    cut_off = """all => all.filter(it => it.scrollWidth > it.clientWidth + 1
        || it.getBoundingClientRect().right > screen.width).map(it => it.textContent)"""
    assert page.locator("html, section, h2, td").evaluate_all(cut_off) == []

    site.cluster.kill(node)
    column(page, "history", "Why").scroll_into_view_if_needed()
    expect(page.locator("#problem")).to_contain_text(
        re.compile(r"not answer.* current [3-9] s ago")
    )
    expect(page.locator("#problem")).to_be_in_viewport(ratio=0.99)
    page.evaluate("scrollTo(0, 0)")


def test_users_text_stays_text(site, open_page):
    lock = f"{MARKUP}#?\u202e"
    site.queue(lock, f"{MARKUP}\n\x1b[2J")
    site.run("evict", lock, "--reason", f"{MARKUP}\n")
    site.queue(lock, f"{MARKUP}\n\x1b[2J")
    page = open_page(f"http://{site.follower().http_address}/")
    page.locator("#found a").click()
    page.reload()
    expect(page.locator("#lock")).to_have_text(f"/{MARKUP}#?\\u{{202e}}")
    expect(column(page, "holders", "Label")).to_have_text([f"{MARKUP}\\n\\u{{1b}}[2J"])
    expect(column(page, "history", "Why")).to_have_text([f"{MARKUP}\\n"])
    page.get_by_label("Search").fill(f"{MARKUP}//x")
    page.get_by_text("Open that as a path").click()
    expect(page.locator("#chosen .refused")).to_contain_text("<img src=x")
    assert page.locator("img").count() == 0 and page.title() == "quorlock"


def test_it_says_when_a_member_the_quorum_or_its_node_is_gone(site, open_page):
    leader, follower = site.cluster.leader(), site.follower()
    site.queue("x", "job", "--session-timeout", "60s")
    page = open_page(f"http://{leader.http_address}/")
    site.cluster.kill(follower)
    expect(column(page, "members", "Role").nth(follower.id - 1)).to_have_text("silent")
    expect(page.get_by_role("alert")).to_be_hidden()
    site.cluster.kill(leader)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    site.cluster.start(leader)
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(column(page, "members", "Lag in entries").nth(follower.id - 1)).to_have_text("unknown")
    site.cluster.kill(next(it for it in site.cluster.nodes if it.process and it is not leader))
    expect(page.get_by_role("alert")).to_contain_text("has no quorum")
    roles = ["up" if it is leader else "silent" for it in site.cluster.nodes]
    expect(column(page, "members", "Role")).to_have_text(roles)


def test_a_user_sees_only_what_is_granted(site, open_page):
    login = site.turn_tls_on()
    site.queue("shop/stock", "mine")
    site.queue("mail/outbox", "hidden")

    origin = f"https://{site.cluster.nodes[0].http_address}/"
    page = open_page(origin, ignore_https_errors=True, http_credentials=login)
    expect(column(page, "found", "Lock")).to_have_text(["/shop/stock"])
    expect(page.locator("#totals")).to_contain_text("Locks: 1 ")
    assert "add user" not in page.content() and "mail" not in page.content()
    page.goto(f"{origin}#lock=/mail/outbox")
    expect(page.locator("#chosen .refused")).to_contain_text("no read access")
    expect(column(page, "found", "Holder")).to_have_text([re.compile("^admin@")])
    assert "hidden" not in page.locator("main").inner_text()


def test_its_size_does_not_grow_with_the_locks(site, open_page):
    """LOCKS=100000 is the full size. `-s` shows the time of a refresh."""
    count, name = int(os.environ.get("LOCKS", "10000")), "0" * 32 + "__lock__"
    # A debug build takes so long over a large transaction that it misses heartbeats.
    for first in range(0, count, 100):
        if first % 50_000 == 0:
            client = site.kazoo()
        transaction = client.transaction()
        for number in range(first, first + 100):
            transaction.create(f"/{number}")
            transaction.create(f"/{number}/{name}", ephemeral=True, sequence=True)
        assert transaction.commit()[0] == f"/{first}"
    for _ in range(60):
        client.create(f"/{count - 1}/{name}", ephemeral=True, sequence=True)

    origin = f"http://{site.cluster.leader().http_address}/"
    page = open_page(origin, f"#lock={count - 1}")
    expect(page.locator("#totals")).to_contain_text(f"Locks: {count:,} · Waiters: 60")
    assert [column(page, table, "State").count() for table in ["found", "waiters"]] == [20, 20]
    for route in [f"page/overview?lock={count - 1}", "metrics"]:
        times = []
        for _ in range(9):
            started = time.monotonic()
            assert len(page.request.get(origin + route).body()) < 20_000
            times.append(time.monotonic() - started)
        print(f"{route} with {count} locks: median {sorted(times)[4] * 1000:.0f} ms")


def test_prometheus_reads_the_metrics_and_the_alerts_name_only_those(site, browser):
    """Some series exist only during a deadlock, and some only with TLS."""
    names, leader = set(), site.cluster.leader()

    def scrape(scheme, **options):
        page = browser.new_page(ignore_https_errors=True, **options)
        answer = page.request.get(f"{scheme}://{leader.http_address}/metrics")
        text = answer.text() if answer.ok else "# EOF\n"
        page.close()
        names.update(
            it.name for each in text_string_to_metric_families(text) for it in each.samples
        )
        return names

    one, other = site.kazoo(), site.kazoo()
    for client, lock in [(one, "/a"), (other, "/b"), (one, "/b"), (other, "/a")]:
        entry(client, lock)
    until("the deadlock shows", lambda: "quorlock_deadlock" in scrape("http"))
    login, plain = site.turn_tls_on(), set(names)
    until("it has a quorum again", lambda: scrape("https", http_credentials=login) != plain)
    rules = (Path(__file__).parents[2] / "cluster-scripts/alerts.yaml").read_text()
    used = set(re.findall(r"quorlock_\w+", rules))
    assert len(used) > 4 and used <= names
