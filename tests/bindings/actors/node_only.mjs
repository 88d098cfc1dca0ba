// What only Node has. It needs a cluster in QUORLOCK_ENDPOINTS.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Worker } from "node:worker_threads";
import { connect, LockLostError, Transaction } from "quorlock";

process.chdir(fileURLToPath(new URL(".", import.meta.url)));
const client = await connect();
after(() => client.close());

test("a loss aborts the work's signal, and withLock rejects even if the work ends well", async () => {
  const work = async ({ token, signal }) => {
    assert.equal(typeof token, "bigint");
    await client.evict("node/loss", token);
    await client.exists("/");
    if (!signal.aborted) await once(signal, "abort");
    assert.equal(signal.reason.reason, "evicted");
  };
  await assert.rejects(client.withLock("node/loss", work), LockLostError);
  const failing = () => Promise.reject(new SyntaxError());
  await assert.rejects(client.withLock("node/loss", { label: "x" }, failing), SyntaxError);
  const guard = await client.lock("node/loss", { wait: 0 });
  const { signal } = guard;
  await guard[Symbol.asyncDispose]();
  assert.equal(signal.reason.reason, "released");
});

test("a signal that is aborted already sends nothing, and a later abort releases nothing", async () => {
  await assert.rejects(client.lock("node/abort", { signal: AbortSignal.abort("no") }), /no/);
  const aborter = new AbortController();
  const guard = await client.lock("node/abort", { signal: aborter.signal, wait: 0 });
  aborter.abort();
  assert.equal((await client.holders("node/abort"))[0].token, guard.token);
});

const holder = (name, then) => `
  require("quorlock").connect(undefined, { sessionTimeout: 600000 })
    .then((client) => client.lock("${name}")).then(({ signal }) => { ${then} })`;

test("a program that has nothing left to do ends, and that frees its lock", async () => {
  const output = execFileSync(process.execPath, ["-e", holder("node/end", "console.log('held')")]);
  assert.equal(`${output}`, "held\n");
  await client.lock("node/end", { wait: 0 });
});

test("a worker that is terminated frees its lock, and no other", async () => {
  const own = await client.lock("node/own");
  const stay = "require('worker_threads').parentPort.postMessage(0); setInterval(() => {}, 1000)";
  const worker = new Worker(holder("node/worker", stay), { eval: true });
  await once(worker, "message");
  await worker.terminate();
  await client.lock("node/worker", { wait: 60000 });
  await own.release();
});

test("a process outlives the only worker that has loaded the addon", () => {
  const main = `new Worker(${JSON.stringify(holder("node/only", ""))}, { eval: true })
    .on("exit", () => setTimeout(() => console.log("alive"), 200))`;
  const output = execFileSync(process.execPath, [
    "-e",
    `const { Worker } = worker_threads; ${main}`,
  ]);
  assert.equal(`${output}`, "alive\n");
});

test("a bad argument rejects with the usual error", async () => {
  for (const [error, call] of [
    [TypeError, () => client.lock(7)],
    [TypeError, () => client.lock()],
    [TypeError, () => client.lock("x", 5000)],
    [TypeError, () => client.lock("x", { timeout: 5 })],
    [TypeError, () => client.lock("x", { wait: "5" })],
    [TypeError, () => client.lock("x", { signal: {} })],
    [TypeError, () => client.lock("x", { permits: {} })],
    [TypeError, () => client.withLock("x")],
    [TypeError, () => client.withLock("x", function* () {})],
    [TypeError, () => client.evict("x", 7)],
    [TypeError, () => client.set("x", 7)],
    [TypeError, () => client.commit([])],
    [TypeError, () => connect(null)],
    [RangeError, () => client.lock([])],
    [RangeError, () => client.lock("\ud800")],
    [RangeError, () => client.lock("x", { wait: Number.NaN })],
    [RangeError, () => client.lock("x", { shared: true, permits: { of: 2 } })],
    [RangeError, () => client.evict("x", 2n ** 64n + 7n)],
    [
      RangeError,
      () => client.commit(new Transaction().create("x", "", { container: true, ttl: 1 })),
    ],
  ]) {
    await assert.rejects(call, error, `${call}`);
  }
});
