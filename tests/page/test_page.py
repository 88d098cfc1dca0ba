"""The live page in headless Chromium. With SCREENSHOTS=DIR, each test leaves a picture there."""

import os
import re
import shutil
import subprocess
import threading
import time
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

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser, request):
    """Also checks that a page throws nothing, and asks only its own node."""
    opened, faults = [], []

    def open_(origin, **options):
        page = browser.new_page(viewport={"width": 1180, "height": 400}, **options)
        page.on("pageerror", faults.append)
        page.on("request", lambda it: it.url.startswith(origin) or faults.append(it.url))
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        opened.append(page)
        page.goto(origin)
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

    def follower(self):
        leader = self.cluster.leader()
        return next(node for node in self.cluster.nodes if node is not leader)


@pytest.fixture
def site(tmp_path):
    with Quorlock(tmp_path, PROGRAM) as cluster, ExitStack() as stack:
        yield Site(cluster, tmp_path, stack)


def column(page, table, number):
    return page.locator(f"#{table} td:nth-child({number})")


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
    expect(column(page, "deadlocks", 2)).to_have_text([f"/{MARKUP}", "/b"])
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/deadlock.png", full_page=True)
    held.release()
    expect(page.get_by_text("Possible deadlock")).to_be_hidden()


def test_a_follower_shows_the_members_the_queues_and_each_change(site, open_page):
    page = open_page(f"http://{site.follower().http_address}/")
    expect(page.locator("#crowds")).to_have_text("No lock is held here.")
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

    expect(column(page, "crowds", 1)).to_have_text(
        ["/stock/sku-1042", "/jobs/invoices", "/jobs/nightly"]
    )
    assert sorted(column(page, "members", 2).all_inner_texts()) == ["follower"] * 2 + ["leader"]
    expect(column(page, "members", 3)).to_have_text([re.compile(r"^\d+$")] * 3)
    expect(column(page, "members", 5)).to_have_text([re.compile(r"^\d+\.\d+\.\d+$")] * 3)
    expect(page.locator("#node")).to_contain_text(re.compile(r"cluster version [2-9]"))
    expect(column(page, "history", 6)).to_have_text(["hung on a dead mount"])
    for kind in ["grants", "waits"]:
        expect(page.locator(f"#plots .{kind}")).to_have_attribute("d", re.compile("^M"))

    page.locator("#crowds").get_by_text("/jobs/invoices").click()
    expect(column(page, "queue", 6)).to_have_text(["billing-2", "invoice run"])
    expect(column(page, "queue", 5).first).to_have_text("127.0.0.1 (ZooKeeper)")
    page.get_by_label("under").fill("stock/")
    page.keyboard.press("Enter")
    expect(column(page, "crowds", 1)).to_have_text(["/stock/sku-1042"])
    page.go_back()
    page.go_back()
    expect(column(page, "crowds", 1)).to_have_count(3)
    expect(column(page, "queue", 3)).to_have_text(["", "#0", "#0", "#2", "#3"])
    links = page.locator(".arrow").evaluate_all("all => all.map(it => it.dataset.link)")
    assert links == ["1>0", "2>0", "3>2", "4>3"]
    page.get_by_label("under").blur()


def test_users_text_stays_text(site, open_page):
    lock = f"{MARKUP}#?\u202e"
    site.queue(lock, f"{MARKUP}\n\x1b[2J")
    site.run("evict", lock, "--reason", f"{MARKUP}\n")
    site.queue(lock, f"{MARKUP}\n\x1b[2J")
    page = open_page(f"http://{site.follower().http_address}/")
    page.locator("#crowds a").click()
    page.reload()
    expect(page.locator("#lock")).to_have_text(f"Queue of /{MARKUP}#?\\u{{202e}}")
    expect(column(page, "queue", 6)).to_have_text([f"{MARKUP}\\n\\u{{1b}}[2J"])
    expect(column(page, "history", 6)).to_have_text([f"{MARKUP}\\n"])
    page.get_by_label("under").fill(f"{MARKUP}//x")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("<img src=x")
    assert page.locator("img").count() == 0 and page.title() == "quorlock"


def test_it_says_when_a_member_the_quorum_or_its_node_is_gone(site, open_page):
    leader, follower = site.cluster.leader(), site.follower()
    site.queue("x", "job", "--session-timeout", "60s")
    page = open_page(f"http://{leader.http_address}/")
    site.cluster.kill(follower)
    expect(column(page, "members", 2).nth(follower.id - 1)).to_have_text("silent")
    expect(page.get_by_role("alert")).to_be_hidden()
    site.cluster.kill(leader)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    site.cluster.start(leader)
    expect(page.get_by_role("alert")).to_be_hidden()
    site.cluster.kill(next(it for it in site.cluster.nodes if it.process and it is not leader))
    expect(page.get_by_role("alert")).to_contain_text("has no quorum")


def test_a_user_sees_only_what_is_granted(site, open_page):
    tls = site.folder / "tls"
    subprocess.check_output([PROGRAM, "certs", tls, "--node", "127.0.0.1"])
    site.run("user", "add", "shop")
    site.run("user", "grant", "shop", "read", "shop")
    secret = site.run("user", "secret", "shop").strip().removeprefix("shop:")
    site.cluster.restart_with("--tls-ca", tls / "ca.pem", "--tls-cert", tls / "node-127.0.0.1.pem")
    site.flags = ["--ca", tls / "ca.pem", "--cert", tls / "admin.pem", "--connect-timeout", "60s"]
    site.queue("shop/stock", "mine")
    site.queue("mail/outbox", "hidden")

    origin = f"https://{site.cluster.nodes[0].http_address}/"
    login = {"username": "shop", "password": secret}
    page = open_page(origin, ignore_https_errors=True, http_credentials=login)
    expect(column(page, "crowds", 1)).to_have_text(["/shop/stock"])
    expect(page.locator("#totals")).to_contain_text("Locks: 1 ")
    assert "add user" not in page.content() and "mail" not in page.content()
    page.goto(f"{origin}#lock=/mail/outbox")
    expect(page.get_by_role("alert")).to_contain_text("no read access")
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
    page = open_page(origin)
    expect(page.locator("#totals")).to_contain_text(f"Locks: {count:,} · Waiters: 60")
    expect(page.locator("#lock")).to_have_text(f"Queue of /{count - 1}")
    assert [column(page, table, 1).count() for table in ["crowds", "queue"]] == [10, 50]
    for route in ["page/overview", "metrics"]:
        times = []
        for _ in range(9):
            started = time.monotonic()
            assert len(page.request.get(origin + route).body()) < 20_000
            times.append(time.monotonic() - started)
        print(f"{route} with {count} locks: median {sorted(times)[4] * 1000:.0f} ms")


def test_prometheus_reads_the_metrics_and_the_alerts_name_only_those(site, browser):
    page = browser.new_page()
    text = page.request.get(f"http://{site.cluster.leader().http_address}/metrics").text()
    page.close()
    names = {it.name for family in text_string_to_metric_families(text) for it in family.samples}
    rules = (Path(__file__).parents[2] / "cluster-scripts/alerts.yaml").read_text()
    used = set(re.findall(r"quorlock_\w+", rules))
    assert len(used) > 4 and used <= names
