"""What only Python has."""

import asyncio
import copy
import logging
import os
import pickle
import signal
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
import quorlock

from processes import PATIENCE, until


@pytest.fixture
def client(cluster):
    with quorlock.connect(cluster.endpoints.split(","), session_timeout=timedelta(minutes=1)) as it:
        yield it


@pytest.fixture
def script(launch, cluster, name):
    prelude = f"""
        import os, sys, threading, quorlock
        name, client = {name!r}, quorlock.connect({cluster.endpoints!r}, session_timeout=600)
    """
    return lambda text: launch(
        [sys.executable, "-u", "-c", textwrap.dedent(prelude) + textwrap.dedent(text)]
    )


def test_one_lock_object_serves_many_threads_as_a_block_and_as_a_decorator(client, name):
    lock, inside, tokens = client.lock(name), [], []

    def step():
        inside.append(1)
        tokens.append(client.holders(name)[0].token)
        assert inside.pop() and not inside

    def block():
        with lock:
            step()

    with ThreadPoolExecutor(8) as pool:
        for job in [pool.submit(work) for work in (block, lock(step)) * 20]:
            job.result(PATIENCE)
    assert tokens == sorted(set(tokens)) and len(tokens) == 40

    @client.lock(name, reentrant=True)
    def depth(levels):
        return levels and 1 + depth(levels - 1)

    assert depth(3) == 3 and client.holders(name) == []


def test_a_block_that_lost_its_lock_says_so_unless_it_failed_by_itself(client, name, caplog):
    def lose(guard):
        assert guard.wait_lost(0.01) is None
        client.evict(name, guard.token)
        assert guard.wait_lost() is quorlock.Loss.EVICTED

    with pytest.raises(quorlock.LockLost) as lost, client.lock(name) as guard:
        lose(guard)
    assert pickle.loads(pickle.dumps(lost.value)).reason == "evicted"
    with pytest.raises(ZeroDivisionError), client.lock(name) as guard:
        lose(guard)
        raise ZeroDivisionError
    until(
        "it is logged",
        lambda: ("quorlock", logging.WARNING) in [it[:2] for it in caplog.record_tuples],
    )


def test_each_block_of_one_lock_object_releases_its_own_guard(client, name):
    permits = client.semaphore(name, 2)

    def use():
        with permits as guard:
            yield guard

    first, second = use(), use()
    guards = [next(first), next(second)]
    first.close()
    assert [guard.is_held for guard in guards] == [False, True]
    with pytest.raises(quorlock.LockLost, match="released"), guards[0]:
        pytest.fail("it ran unlocked")


def test_greenlets_wait_for_one_another_even_if_gevent_comes_late(script):
    process = script("""
        import gevent.monkey
        gevent.monkey.patch_all()
        steps = []

        @client.lock(name, reentrant=True)
        def work():
            steps.append("in")
            gevent.sleep(0.05)
            steps.append("out")

        gevent.joinall([gevent.spawn(work) for _ in range(3)], raise_error=True)
        print("steps", *steps)
    """)
    assert process.expect("steps (.*)\n")[1] == "in out in out in out"


def test_a_guard_that_nobody_keeps_stays_held(client, name):
    token = client.lock(name).acquire().token
    assert [it.token for it in client.holders(name)] == [token]


def test_a_loss_cancels_the_task_and_a_cancel_from_outside_stays_one(cluster, name):
    async def main():
        async with quorlock.aio.connect(cluster.endpoints) as client, asyncio.timeout(PATIENCE):

            @client.lock(name)
            async def hold():
                await asyncio.Future()

            async def holding():
                task = asyncio.create_task(hold())
                while not (holders := await client.holders(name)):
                    pass
                return task, holders[0].token

            task, token = await holding()
            await client.evict(name, token)
            with pytest.raises(quorlock.LockLost, match="evicted"):
                await task
            assert task.cancelling() == 0

            await (await client.lock(name).acquire()).release()
            task, _ = await holding()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            again = client.lock(name, reentrant=True, wait=0)
            async with await asyncio.wait_for(again.acquire(), PATIENCE), again:
                with pytest.raises(quorlock.Busy):
                    await asyncio.create_task(again(coroutine)())

    asyncio.run(main())
    asyncio.run(main())


def test_ctrl_c_leaves_the_queue(client, cluster, script, name):
    with client.lock(name):
        waiter = script("""
            import signal
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                client.lock(name).acquire()
            except KeyboardInterrupt:
                print("interrupted")
                input()
        """)
        cluster.until_queue(name, 2)
        waiter.signal(signal.SIGINT)
        waiter.expect("interrupted")
        cluster.until_queue(name, 1)
        assert waiter.running


@pytest.mark.parametrize("leave", ["sys.exit(0)", "os._exit(0)"])
def test_a_forked_child_neither_holds_nor_releases_and_gets_a_session_of_its_own(
    cluster, script, name, leave
):
    parent = script(f"""
        with client, client.lock(name, reentrant=True) as guard:
            if (child := os.fork()) == 0:
                print("child", guard.is_held, guard.loss)
                for attempt in (guard.check, client.lock(name, wait=0, reentrant=True).acquire):
                    try:
                        attempt()
                    except quorlock.QuorlockError as error:
                        print(type(error).__name__)
                with client.lock(name + "-own"):
                    print("own", client.holders(name + "-own")[0].pid == os.getpid())
                guard.release()
                {leave}
            print("status", os.waitpid(child, 0)[1], guard.is_held, client.holders(name)[0].token == guard.token)
            input()
    """)
    parent.expect("child False forked\nLockLost\nBusy\nown True\nstatus 0 True True\n")
    assert [it["state"] for it in cluster.queue(name)] == ["holding"]


def test_an_exit_keeps_the_lock_until_no_thread_can_run_and_is_not_held_up_by_a_waiter(
    cluster, script, name
):
    process = script("""
        import atexit
        guard = client.lock(name).acquire()
        threading.Thread(target=client.lock(name).acquire, daemon=True).start()
        atexit.register(lambda: print("at exit", guard.is_held))
        input()
    """)
    cluster.until_queue(name, 2)
    process.say("")
    assert (process.wait(), process.output, cluster.queue(name)) == (0, "at exit True\n", [])


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda it: it.lock(7)),
        (TypeError, lambda it: it.lock("x", timeout=5)),
        (TypeError, lambda it: it.lock("x", wait="5s")),
        (TypeError, lambda it: it.lock("x", wait=True)),
        (TypeError, lambda it: it.lock("x")(coroutine)),
        (TypeError, lambda it: it.lock("x")(contextmanager(lambda: (yield)))),
        (TypeError, lambda it: it.multi_lock("ab")),
        (TypeError, lambda it: it.create("x", 7)),
        (TypeError, lambda it: it.commit([])),
        (TypeError, lambda it: it.get(None)),
        (TypeError, lambda it: copy.copy(it.read_lock("copied").acquire())),
        (TypeError, lambda _: quorlock.connect(password="x")),
        (ValueError, lambda it: it.lock("x", wait=float("nan"))),
        (ValueError, lambda it: it.lock("\ud800").acquire()),
        (ValueError, lambda it: it.lock("x", at_most=0).acquire()),
        (ValueError, lambda it: it.multi_lock([]).acquire()),
        (ValueError, lambda it: it.semaphore("x", 2**32).acquire()),
        (ValueError, lambda it: it.set("x", b"", -1)),
        (ValueError, lambda it: it.create("x", ephemeral=True, ttl=1)),
        (OverflowError, lambda it: it.evict("x", 2**64)),
        (quorlock.Refused, lambda it: it.create("x", bytes(3 << 20))),
    ],
)
def test_a_bad_argument_raises_the_usual_error(client, error, call):
    with pytest.raises(error):
        call(client)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setitem(os.environ, "QUORLOCK_SESSION_TIMEOUT", "10")
    with pytest.raises(ValueError, match="QUORLOCK_SESSION_TIMEOUT"):
        quorlock.connect()
