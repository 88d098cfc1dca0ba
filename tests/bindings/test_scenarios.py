"""The one list of scenarios that every library must pass."""

import random
import signal

from processes import until

FOR_EVER = 600_000


def token(answer):
    return int(answer[0])


def test_each_kind_of_lock_admits_whom_it_should(connect, name):
    one, other = connect(host="first-host"), connect()
    first = one.ok("acquire", "a", "exclusive", name, label="refund")
    assert first[2] == name
    assert other.error("acquire", "b", "shared", name, wait=0) == "Busy true refund"
    assert other.error("acquire", "b", "exclusive", name, wait=200).startswith("TimedOut true")
    assert other.ok("holders", name) == [f"refund@first-host:{first[0]}"]
    one.ok("downgrade", "a")
    assert token(other.ok("acquire", "b", "shared", name, wait=0)) > token(first)

    pool = f"{name}/pool"
    assert one.ok("acquire", "c", "permits", pool, take=2, of=3)[1] == "0,1"
    assert other.ok("acquire", "d", "permits", pool, take=1, of=3)[1] == "2"
    assert other.error("acquire", "e", "permits", pool, take=1, of=3, wait=0).startswith("Busy")
    assert other.error("acquire", "e", "exclusive", pool) == "Refused false wrong_kind"

    one.ok("acquire", "f", "multi", f"{name}/x,{name}/y", shared=name)
    assert other.error("acquire", "g", "exclusive", f"{name}/y", wait=0).startswith("Busy")
    one.ok("release", "f")
    one.ok("release", "f")
    assert one.ok("state", "f")[0] == "released"

    again = f"{name}/again"
    assert one.ok("acquire", "h", "reentrant", again) == one.ok("acquire", "i", "reentrant", again)
    one.ok("release", "i")
    assert other.error("acquire", "j", "exclusive", again, wait=0).startswith("Busy")
    one.ok("release", "h")
    other.ok("acquire", "j", "exclusive", again, wait=0, least=FOR_EVER)
    other.ok("release", "j")
    assert one.error("acquire", "k", "exclusive", again, wait=0).startswith("Busy")


def test_an_election_is_followed(connect, cluster, name):
    one, other, observer = connect(), connect(), connect()
    one.ok("acquire", "a", "candidate", name, value="alpha")
    observer.tell("observe", name, 3)
    observer.expect("leader alpha")
    other.tell("acquire", "b", "candidate", name, value="beta")
    cluster.until_queue(name, 2)
    one.ok("release", "a")
    other.ok()
    observer.expect("leader beta")
    other.ok("close")
    observer.expect("leader none")
    observer.ok()


def test_znodes_and_an_eviction_that_fences_a_guarded_write(connect, name):
    one, other = connect(), connect()
    assert one.error("get", name) == "Refused false no_node"
    assert one.ok("create", f"{name}/job-", "库存", sequential=1) == [f"/{name}/job-0000000000"]
    assert other.ok("children", name) == ["job-0000000000"]
    path = f"{name}/job-0000000000"
    assert other.ok("get", path) == ["库存", "0"]
    assert one.ok("set", path, "two", 0) == ["1"]
    assert one.error("set", path, "stale", 0) == "Refused false bad_version"

    held = one.ok("acquire", "a", "exclusive", f"{name}-lock", most=FOR_EVER)
    one.ok("guarded", "a", path, "three")
    other.ok("evict", f"{name}-lock", held[0])
    assert one.ok("lost", "a") == ["evicted"]
    assert one.error("guarded", "a", path, "late") == "LockLost false evicted"
    assert other.error("acquire", "b", "exclusive", f"{name}-lock", wait=0).startswith("Busy")
    assert one.error("release", "a") == "LockLost false evicted"
    other.ok("acquire", "b", "exclusive", f"{name}-lock")
    until(
        "its log has it",
        lambda: f'log warning lost the lock "{name}-lock": it was evicted' in one.output,
    )
    assert other.ok("get", path) == ["three", "2"]
    one.ok("delete", path)
    assert other.ok("exists", path) == ["false"]


def test_a_maximum_hold_is_extended_or_runs_out(connect, name):
    actor = connect()
    actor.ok("acquire", "long", "exclusive", name, most=2000)
    actor.ok("acquire", "short", "exclusive", f"{name}/short", most=2000)
    assert 0 < int(actor.ok("state", "long")[1]) <= 2000
    actor.ok("extend", "long", FOR_EVER)
    assert actor.ok("lost", "short") == ["maximum_hold"]
    assert actor.error("extend", "short", FOR_EVER) == "LockLost false maximum_hold"
    state, left = actor.ok("state", "long")
    assert state == "held" and int(left) > FOR_EVER / 2


def test_a_busy_interpreter_keeps_its_lock_and_a_killed_one_loses_it(connect, cluster, name):
    holder, waiter = connect(timeout=2000), connect()
    held = holder.ok("acquire", "a", "exclusive", name)
    waiter.tell("acquire", "b", "exclusive", name)
    holder.ok("spin", 3000)
    assert holder.ok("state", "a")[0] == "held"
    assert [it["state"] for it in cluster.queue(name)] == ["holding", "waiting"]
    holder.signal(signal.SIGKILL)
    assert token(waiter.ok()) > token(held)


def test_a_killed_leader_and_a_hand_over_cost_no_lock_and_no_place(connect, cluster, name):
    holder, waiter = connect(), connect()
    held = holder.ok("acquire", "a", "exclusive", name)
    waiter.tell("acquire", "b", "exclusive", name)
    cluster.until_queue(name, 2)
    place = cluster.queue(name)[1]["token"]
    cluster.run("member", "transfer-leader")
    cluster.kill(dead := cluster.leader())
    cluster.start(dead)
    assert holder.ok("holders", name)[0].endswith(f":{held[0]}")
    holder.ok("release", "a")
    assert token(waiter.ok()) == place


def test_a_holder_that_is_cut_off_has_lost_by_the_next_grant(connect, proxy, name):
    holder, waiter = connect(proxy.address, timeout=2000, discovery=0), connect()
    holder.ok("acquire", "a", "exclusive", name)
    proxy.open.clear()
    waiter.ok("acquire", "b", "exclusive", name)
    assert holder.ok("state", "a")[0] == "lapsed"
    assert holder.ok("lost", "a") == ["lapsed"]
    assert holder.error("get", "/") == "Unavailable true"
    proxy.open.set()
    assert holder.error("release", "a").startswith("LockLost false")
    holder.ok("acquire", "c", "exclusive", f"{name}/later")


def test_cancelling_at_each_stage_leaves_nothing(connect, cluster, proxy, name):
    actor, other = connect(proxy.address, discovery=0), connect()

    def nothing_is_left(but=0):
        # Its later requests come behind its cancel.
        until("it has left", lambda: actor.ok("exists", "/") and len(cluster.queue(name)) == but)

    # Before the cluster has it. The grant that follows must not start its minimum hold.
    proxy.open.clear()
    assert actor.error("acquire", "a", "exclusive", name, least=FOR_EVER, cancel=100) == "Cancelled"
    proxy.open.set()
    nothing_is_left()

    # While it waits.
    other.ok("acquire", "b", "exclusive", name)
    assert actor.error("acquire", "a", "exclusive", name, cancel=300) == "Cancelled"
    nothing_is_left(but=1)
    other.ok("release", "b")

    # Around the moment of the grant. The delay seeks that moment.
    delay, outcomes = 2.0, []
    while len(outcomes) < 60 or len(set(outcomes)) < 2:
        actor.tell("acquire", "a", "exclusive", name, cancel=delay * random.uniform(0.5, 1.5))
        outcomes.append((answer := actor.answer())[0])
        if answer[0] == "ok":
            actor.ok("release", "a")
        else:
            assert answer == ["error", "Cancelled"]
        delay *= 0.8 if answer[0] == "ok" else 1.25
        assert len(outcomes) < 500 and delay < FOR_EVER
    nothing_is_left()


def test_an_exit_or_a_close_frees_what_is_held_at_once(connect, name):
    leaver, closer = connect(timeout=FOR_EVER), connect(timeout=FOR_EVER)
    leaver.ok("acquire", "a", "exclusive", name)
    leaver.tell("exit")
    assert leaver.wait() == 0
    closer.ok("acquire", "b", "exclusive", name, wait=0)
    closer.ok("close")
    assert closer.ok("state", "b")[0] == "closed"
    assert closer.error("acquire", "c", "exclusive", name) == "Closed false"
    connect().ok("acquire", "d", "exclusive", name, wait=0)


def test_tls_with_a_secret_a_certificate_or_the_variables(
    launch, library, secured, monkeypatch, name
):
    ca, actor = secured.tls / "ca.pem", launch(library)
    wrong = "shop:" + "x" * 32
    assert (
        actor.error("connect", secured.endpoints, ca=ca, secret=wrong)
        == "Refused false unauthenticated"
    )
    assert actor.error("connect", secured.endpoints, ca=ca.with_name("missing")) == "File"
    for credential in ({"secret": secured.secrets["shop"]}, {"cert": secured.tls / "shop.pem"}):
        actor.ok("connect", secured.endpoints, ca=ca, **credential)
        actor.ok("acquire", "a", "shared", f"shop/{name}")
        assert (
            actor.error("acquire", "b", "shared", f"mail/{name}")
            == "Refused false permission_denied"
        )

    variables = {
        "ENDPOINTS": secured.endpoints,
        "CA": ca,
        "SECRET": secured.secrets["mail"],
        "CERT": "",
    }
    for key, value in {**variables, "HOST_NAME": "from-variable"}.items():
        monkeypatch.setenv(f"QUORLOCK_{key}", str(value))
    actor = launch(library)
    actor.ok("connect", "-")
    actor.ok("acquire", "a", "exclusive", f"mail/{name}")
    assert [(it["user"], it["host"]) for it in secured.queue(f"mail/{name}")] == [
        ("mail", "from-variable")
    ]


def test_any_text_gives_the_same_level_everywhere_and_a_bad_name_the_usual_error(connect):
    actor = connect()
    for text, level in [
        ("ann@example.com", "ann@example.com"),
        ("a/b 库存", "a%2Fb 库存"),
        ("🔒\0%", "%F0%9F%94%92%00%25"),
        ("..", "%2E%2E"),
    ]:
        assert actor.ok("escape", text.encode().hex()) == [level.encode().hex()]
    assert actor.error("acquire", "a", "exclusive", "a//b") == "Argument"
    assert actor.error("acquire", "a", "exclusive", "x", wait=-1) == "Argument"
    assert actor.error("acquire", "a", "permits", "x", take=3, of=2) == "Argument"
    assert actor.error("connect", "redis://a:1") == "Argument"
    assert actor.error("connect", "127.0.0.1", timeout=10) == "Argument"
