import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import * as quorlock from "quorlock";

const quiet = () => {};
quorlock.setLogger({ debug: quiet, info: quiet, warn: (line) => console.log("log warning", line) });

const [guards, owner] = [{}, new quorlock.Owner()];
const number = (text) => (text === undefined ? undefined : Number(text));
let client;

function acquire(kind, name, { wait, least, most, label, cancel, take, of, shared, value }) {
  const signal = cancel && AbortSignal.timeout(Math.round(cancel));
  const how = { wait: number(wait), atLeast: number(least), atMost: number(most), label, signal };
  if (kind === "candidate") return client.campaign(name, value, how);
  if (kind === "multi") return client.lock({ exclusive: name.split(","), shared: [shared] }, how);
  const more = {
    shared: { shared: true },
    permits: { permits: { take: number(take), of: number(of) } },
    reentrant: { owner },
  };
  return client.lock(name, { ...how, ...more[kind] });
}

const commands = {
  async connect([endpoints], { timeout, discovery, host, ca, cert, secret }) {
    const settings = { sessionTimeout: number(timeout), hostName: host, ca, cert, secret };
    if (discovery) settings.discovery = false;
    client = await quorlock.connect(endpoints === "-" ? undefined : endpoints, settings);
  },
  async acquire([handle, kind, name], options) {
    const guard = await acquire(kind, name, options);
    guards[handle] = guard;
    return [guard.token, guard.slots.join() || "-", guard.name];
  },
  release: ([handle]) => guards[handle].release(),
  downgrade: ([handle]) => guards[handle].downgrade(),
  extend: ([handle, ms]) => guards[handle].extend(Number(ms)),
  state: ([handle]) => [guards[handle].loss ?? "held", guards[handle].holdLeft ?? 0],
  async lost([handle]) {
    const { signal } = guards[handle];
    if (!signal.aborted) await new Promise((resolve) => signal.addEventListener("abort", resolve));
    return [signal.reason.reason];
  },
  async guarded([handle, path, value]) {
    await guards[handle].commit(new quorlock.Transaction().set(path, value));
  },
  holders: async ([name]) =>
    (await client.holders(name)).map((it) => `${it.label}@${it.host}:${it.token}`),
  evict: ([name, token]) => client.evict(name, BigInt(token)),
  async observe([name, count]) {
    for await (const leader of client.observe(name)) {
      console.log("leader", leader?.value.toString() ?? "none");
      if (--count === 0) break;
    }
  },
  async create([path, value], { sequential }) {
    return [(await client.create(path, value, { parents: true, sequential: !!sequential })).path];
  },
  async get([path]) {
    const { value, stat } = await client.get(path);
    return [value, stat.version];
  },
  set: async ([path, value, version]) => [(await client.set(path, value, Number(version))).version],
  delete: ([path]) => client.delete(path),
  exists: async ([path]) => [(await client.exists(path)) !== null],
  children: ([path]) => client.children(path),
  escape: ([hex]) => [Buffer.from(quorlock.escape(`${Buffer.from(hex, "hex")}`)).toString("hex")],
  spin([ms]) {
    for (const end = Date.now() + Number(ms); Date.now() < end; );
  },
  async buy([name, folder, count]) {
    while (count-- > 0) {
      await client.withLock(name, async ({ token, signal }) => {
        const left = Number(readFileSync(`${folder}/stock`));
        await sleep(2, null, { signal });
        writeFileSync(`${folder}/stock`, `${left - 1}`);
        appendFileSync(`${folder}/sales`, `${token} node\n`);
      });
    }
  },
  async solo([name, count]) {
    const times = [];
    while (times.length < count) {
      const started = process.hrtime.bigint();
      await client.withLock(name, quiet);
      times.push(Number(process.hrtime.bigint() - started));
    }
    return [times.sort((a, b) => a - b)[times.length >> 1]];
  },
  close: () => client.close(),
  exit: () => process.exit(),
};

function failure(error) {
  if (error instanceof quorlock.QuorlockError) {
    const detail = error.holder?.label ?? error.reason ?? error.code;
    return [error.name.replace(/Error$/, ""), error.retryable, detail];
  }
  return [
    { RangeError: "Argument", TimeoutError: "Cancelled", Error: "File" }[error.name] ?? error,
  ];
}

for await (const line of createInterface({ input: process.stdin })) {
  const [verb, ...words] = line.split(" ");
  const options = Object.fromEntries(words.map((word) => word.split("=")));
  try {
    console.log("= ok", ((await commands[verb](words, options)) ?? []).join(" "));
  } catch (error) {
    console.log("= error", failure(error).join(" "));
  }
}
