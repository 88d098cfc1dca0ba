import signal
import sys
import time

import common
import quorlock


def interrupt(_, frame):
    """As Ctrl-C would, at any point within the library."""
    while frame:
        if frame.f_globals["__name__"].startswith("quorlock"):
            raise KeyboardInterrupt
        frame = frame.f_back


def acquire(lock, cancel_after):
    signal.setitimer(signal.ITIMER_REAL, cancel_after or 0)
    try:
        return lock.acquire()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


guards = {}


def obey(words, options):
    global client
    match words:
        case ["connect", endpoints]:
            client = quorlock.connect(**common.settings(endpoints, options))
        case ["acquire", handle, kind, name]:
            lock = common.lock_of(client, kind, name, options)
            guards[handle] = acquire(lock, common.seconds(options, "cancel"))
            return common.granted(guards[handle])
        case ["release", handle]:
            guards[handle].release()
        case ["downgrade", handle]:
            guards[handle].downgrade()
        case ["extend", handle, ms]:
            guards[handle].extend(int(ms) / 1000)
        case ["state", handle]:
            return common.state(guards[handle])
        case ["lost", handle]:
            return [guards[handle].wait_lost()]
        case ["guarded", handle, path, value]:
            guards[handle].commit(quorlock.Transaction().set(path, value))
        case ["holders", name]:
            return common.holders(client.holders(name))
        case ["evict", name, token]:
            client.evict(name, int(token))
        case ["observe", name, count]:
            leaders = client.observe(name)
            for _ in range(int(count)):
                leader = next(leaders)
                print("leader", leader.value.decode() if leader else "none", flush=True)
        case ["create", path, value]:
            node = client.create(path, value, parents=True, sequential="sequential" in options)
            return [node.path]
        case ["get", path]:
            node = client.get(path)
            return [node.value.decode(), node.stat.version]
        case ["set", path, value, version]:
            return [(client.set(path, value, int(version))).version]
        case ["delete", path]:
            client.delete(path)
        case ["exists", path]:
            return ["true" if client.exists(path) else "false"]
        case ["children", path]:
            return client.children(path)
        case ["escape", text]:
            return [quorlock.escape(bytes.fromhex(text).decode()).encode().hex()]
        case ["spin", ms]:
            common.spin(ms)
        case ["buy", name, folder, count]:
            for _ in range(int(count)):
                with client.lock(name) as guard:
                    common.sell(folder, guard)
        case ["solo", name, count]:
            times = []
            for _ in range(int(count)):
                started = time.perf_counter_ns()
                with client.lock(name):
                    pass
                times.append(time.perf_counter_ns() - started)
            return [sorted(times)[len(times) // 2]]
        case ["close"]:
            client.close()
        case ["exit"]:
            sys.exit()
    return []


signal.signal(signal.SIGALRM, interrupt)
for line in sys.stdin:
    try:
        common.answer("ok", *obey(*common.parse(line)))
    except KeyboardInterrupt:
        common.answer("error", "Cancelled")
    except Exception as error:  # noqa: BLE001 - the scenario judges it
        common.answer("error", *common.failure(error))
