import asyncio
import sys
import time

import common
import quorlock


async def acquire(lock, cancel_after):
    async with asyncio.timeout(cancel_after):
        return await lock.acquire()


guards = {}


async def obey(words, options):
    global client
    match words:
        case ["connect", endpoints]:
            client = await quorlock.aio.connect(**common.settings(endpoints, options))
        case ["acquire", handle, kind, name]:
            lock = common.lock_of(client, kind, name, options)
            guards[handle] = await acquire(lock, common.seconds(options, "cancel"))
            return common.granted(guards[handle])
        case ["release", handle]:
            await guards[handle].release()
        case ["downgrade", handle]:
            await guards[handle].downgrade()
        case ["extend", handle, ms]:
            await guards[handle].extend(int(ms) / 1000)
        case ["state", handle]:
            return common.state(guards[handle])
        case ["lost", handle]:
            return [await guards[handle].lost()]
        case ["guarded", handle, path, value]:
            await guards[handle].commit(quorlock.Transaction().set(path, value))
        case ["holders", name]:
            return common.holders(await client.holders(name))
        case ["evict", name, token]:
            await client.evict(name, int(token))
        case ["observe", name, count]:
            leaders = client.observe(name)
            for _ in range(int(count)):
                leader = await anext(leaders)
                print("leader", leader.value.decode() if leader else "none", flush=True)
        case ["create", path, value]:
            node = await client.create(
                path, value, parents=True, sequential="sequential" in options
            )
            return [node.path]
        case ["get", path]:
            node = await client.get(path)
            return [node.value.decode(), node.stat.version]
        case ["set", path, value, version]:
            return [(await client.set(path, value, int(version))).version]
        case ["delete", path]:
            await client.delete(path)
        case ["exists", path]:
            return ["true" if await client.exists(path) else "false"]
        case ["children", path]:
            return await client.children(path)
        case ["escape", text]:
            return [quorlock.escape(bytes.fromhex(text).decode()).encode().hex()]
        case ["spin", ms]:
            common.spin(ms)
        case ["buy", name, folder, count]:
            for _ in range(int(count)):
                async with client.lock(name) as guard:
                    common.sell(folder, guard)
        case ["solo", name, count]:
            times = []
            for _ in range(int(count)):
                started = time.perf_counter_ns()
                async with client.lock(name):
                    pass
                times.append(time.perf_counter_ns() - started)
            return [sorted(times)[len(times) // 2]]
        case ["close"]:
            await client.close()
        case ["exit"]:
            sys.exit()
    return []


async def main():
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            common.answer("ok", *await obey(*common.parse(line)))
        except TimeoutError:
            common.answer("error", "Cancelled")
        except Exception as error:  # noqa: BLE001 - the scenario judges it
            common.answer("error", *common.failure(error))


asyncio.run(main())
