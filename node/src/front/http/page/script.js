// The live page. All that it shows follows from its address. The types are those of page.rs.

import { badge, make, part, show, table } from "./elements.js";

/**
 * @template T
 * @typedef {{first: number, step: number, total: number, items: T[]}} List
 */

/**
 * @typedef {{host: string, pid: number, is_zookeeper: boolean}} Identity
 * @typedef {{path: string, reads_as: string | null}} Name
 * @typedef {{lock: Name, identity: Identity, label: string, token: string, since_ms: number,
 *   value: string}} Holder
 * @typedef {{holder: Holder, number: number, watches: number | null, state: string, mode: string,
 *   user: string | null}} Contender
 * @typedef {{lock: Name, holders: List<Contender>, waiters: List<Contender>}} Queue
 * @typedef {{waiter: Contender, blocker: Contender}} Wait
 * @typedef {{user: string | null, identity: Identity}} Party
 * @typedef {{number: number, time_ms: number, who: Party, what: string, why: string,
 *   holder: Holder | null}} Incident
 * @typedef {{id: string, role: string, lag: number | null, address: string | null,
 *   version: string | null}} Member
 * @typedef {{unix: number, grants: number, waited_ms: number}} Second
 * @typedef {{id: string | null, node: string, version: string, problem: string | null, now_ms: number,
 *   cluster_version: number, members: Member[], sessions: number, waiters: number, recent: Second[]}} Cluster
 * @typedef {Queue & {history: Incident[]} | {problem: string}} Chosen
 * @typedef {{found: List<Queue>, chosen: Chosen | null, history: Incident[], deadlocks: Wait[][]}} Locks
 * @typedef {import("./elements.js").Content} Content
 */

const PERIOD_MS = 1000;
const PATIENCE_MS = 5000;
const TYPING_MS = 200;
const PLOT_SECONDS = 120;
const HALF_LINE = 14;
const GUTTER = 28;

const search = /** @type {HTMLInputElement} */ (part("search"));
const asked = () => new URLSearchParams(location.hash.slice(1));

/**
 * The page's address with some parts changed. An empty one is left out.
 * @param {Record<string, string | number>} changes
 */
function addressWith(changes) {
  const target = asked();
  for (const [key, value] of Object.entries(changes)) {
    if (value) target.set(key, `${value}`);
    else target.delete(key);
  }
  return `#${target}`;
}

/** @param {number} ms */
function span(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 60) return `${seconds} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${seconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} value */
const count = (value) => value.toLocaleString("en");

/** @param {Party} party */
function who({ user, identity: { host, pid, is_zookeeper } }) {
  const process = is_zookeeper ? " (ZooKeeper)" : pid ? `, pid ${pid}` : "";
  return `${user ? `${user}@` : ""}${host}${process}`;
}

/** @param {Contender} entry */
const client = ({ user, holder }) => who({ user, identity: holder.identity });

/** @param {Name} name */
const link = ({ path, reads_as }) =>
  make(
    "a",
    { href: addressWith({ lock: path, holders: 0, waiters: 0 }), class: "lock" },
    reads_as ?? path,
  );

/**
 * Says which rows of a list are shown, and leads to the others.
 * @param {"locks" | "holders" | "waiters"} key
 * @param {List<unknown>} list
 */
function pager(key, { first, step, total, items }) {
  if (!first && total <= step) return "";
  const last = Math.max(0, Math.ceil(total / step) - 1) * step;
  /**
   * @param {string} text
   * @param {number} row
   * @param {boolean} leadsOn
   */
  const to = (text, row, leadsOn) =>
    make("a", leadsOn ? { href: addressWith({ [key]: row }) } : {}, text);
  const rows = items.length
    ? `${count(first + 1)} to ${count(first + items.length)}`
    : "Past the last";
  return make(
    "nav",
    { "aria-label": key },
    make("span", {}, `${rows} of ${count(total)}`),
    to("Previous", Math.max(0, Math.min(first - step, last)), first > 0),
    to("Next", first + step, first < last),
    to("Last", last, first !== last),
  );
}

/**
 * A bar for each second.
 * @param {string} kind
 * @param {number[]} values
 * @param {(peak: number) => string} describe
 */
function plot(kind, values, describe) {
  const peak = Math.max(...values);
  const bars = values.map((value, at) =>
    value ? `M${at} 1v-${(value / peak).toFixed(3)}h.85V1z` : "",
  );
  const frame = {
    viewBox: `0 0 ${PLOT_SECONDS} 1`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  const drawing = make("svg", frame, make("path", { class: kind, d: bars.join("") }));
  return make("figure", {}, make("figcaption", {}, describe(peak)), drawing);
}

/** @param {Cluster} cluster */
function showCluster({ id, node, version, cluster_version, members, recent, now_ms }) {
  const cluster = `cluster …${id?.slice(-8) ?? "(not formed)"}`;
  const versions = `version ${version}, cluster version ${cluster_version}`;
  show("node", `node ${node} of ${cluster}, ${versions}`);
  show(
    "members",
    table(
      members.map((it) => [
        it.id,
        {
          Node: it.id,
          Role: badge(it.role),
          "Lag in entries": it.lag === null ? "unknown" : count(it.lag),
          "Client address": it.address ?? "",
          Version: it.version ?? "",
        },
      ]),
      "None yet.",
    ),
  );

  const first = Math.floor(now_ms / 1000) - PLOT_SECONDS;
  const seconds = Array.from({ length: PLOT_SECONDS }, (_, at) =>
    recent.find((it) => it.unix === first + at),
  );
  const grants = seconds.map((it) => it?.grants ?? 0);
  const waits = seconds.map((it) => (it ? it.waited_ms / it.grants : 0));
  show(
    "plots",
    plot("grants", grants, (peak) => `Grants a second, up to ${count(peak)}`),
    plot("waits", waits, (peak) => `Mean wait for a grant, up to ${span(peak)}`),
  );
}

/**
 * @param {List<Queue>} found
 * @param {number} now
 */
function showFound(found, now) {
  /** @type {[string, Record<string, Content>][]} */
  const rows = found.items.map(({ lock, holders, waiters }) => {
    const [[first], [next]] = [holders.items, waiters.items];
    const others = holders.total > 1 ? ` and ${count(holders.total - 1)} more` : "";
    return [
      lock.path,
      {
        Lock: link(lock),
        Holder: first ? `${client(first)}${others}` : "nobody",
        State: badge(first?.state ?? "waiting"),
        Label: first?.holder.label ?? "",
        Value: first?.holder.value ?? "",
        "Held for": first ? span(now - first.holder.since_ms) : "",
        Waiters: count(waiters.total),
        "Longest wait": next ? span(now - next.holder.since_ms) : "",
      },
    ];
  });
  const text = asked().get("search");
  const nothing = text ? `No lock that is held has “${text}” in its name.` : "No lock is held.";
  const exact = text && !found.total ? link({ path: text, reads_as: "Open that as a path" }) : "";
  show("found", table(rows, found.total ? "" : nothing), pager("locks", found), exact);
}

/**
 * @param {Incident[]} history
 * @param {number} now
 */
const incidents = (history, now) =>
  table(
    history.map(({ number, time_ms, who: party, what, why, holder }) => [
      `${number}`,
      {
        When: `${span(now - time_ms)} ago`,
        What: what,
        Lock: holder ? link(holder.lock) : "",
        Holder: holder
          ? `${who({ user: null, identity: holder.identity })}, token ${holder.token}`
          : "",
        Who: who(party),
        Why: why,
      },
    ]),
    "No eviction, expiry or administrative call is on record.",
  );

/**
 * @param {"holders" | "waiters"} key
 * @param {List<Contender>} list
 * @param {number} now
 */
function entries(key, list, now) {
  /** @type {[string, Record<string, Content>][]} */
  const rows = list.items.map((entry) => {
    const { holder, number, watches, state, mode } = entry;
    const behind = watches === null ? "permits or another lock" : `#${watches}`;
    return [
      `${number}`,
      {
        Client: client(entry),
        State: badge(state),
        Label: holder.label,
        Value: holder.value,
        Mode: mode,
        For: span(now - holder.since_ms),
        Token: holder.token,
        Entry: `#${number}`,
        "Waits for": state === "waiting" ? behind : "",
      },
    ];
  });
  const title = `${count(list.total)} ${list.total === 1 ? key.slice(0, -1) : key}`;
  return make(
    "div",
    { id: key },
    make("h3", {}, title),
    rows.length ? table(rows, "") : "",
    pager(key, list),
  );
}

/**
 * From each waiter's row to that of the entry that it waits for, where both are on show.
 * @param {Contender[]} waiters
 */
function arrows(waiters) {
  const top = part("arrows").getBoundingClientRect().top;
  /** @param {number | null} number */
  const height = (number) => {
    const row = document.querySelector(`:is(#holders, #waiters) tr[data-key="${number}"]`);
    return row && row.getBoundingClientRect().top - top + HALF_LINE;
  };
  return waiters.flatMap(({ number, watches }) => {
    const [from, to] = [height(number), height(watches)];
    if (!from || !to) return [];
    const [edge, bend] = [GUTTER - 6, Math.max(-8, 16 - (from - to) / 8)];
    const d = `M${edge} ${from - 3}C${bend} ${from} ${bend} ${to} ${edge} ${to + 3}m-5 -4l5 4l-5 4`;
    return [make("path", { class: "arrow", d, "data-link": `${number}>${watches}` })];
  });
}

/**
 * @param {Chosen | null} chosen
 * @param {number} now
 */
function showChosen(chosen, now) {
  part("chosen-panel").hidden = !chosen;
  show("arrows");
  if (!chosen) return;
  const close = make("a", { href: addressWith({ lock: "", holders: 0, waiters: 0 }) }, "Close");
  if ("problem" in chosen) {
    show("lock", asked().get("lock") ?? "");
    return show("chosen", make("p", { class: "refused" }, chosen.problem), close);
  }
  const { lock, holders, waiters, history } = chosen;
  show("lock", lock.path, lock.reads_as ? ` (${lock.reads_as})` : "");
  show(
    "chosen",
    entries("holders", holders, now),
    entries("waiters", waiters, now),
    make("div", { id: "its-history" }, make("h3", {}, "Its history"), incidents(history, now)),
    close,
  );
  show("arrows", ...arrows(waiters.items));
}

/**
 * @param {Wait[][]} deadlocks
 * @param {number} now
 */
function showDeadlocks(deadlocks, now) {
  const tables = deadlocks.map((waits) =>
    table(
      waits.map(({ waiter, blocker }) => [
        waiter.holder.token,
        {
          Client: client(waiter),
          "Waits for": link(waiter.holder.lock),
          Behind: client(blocker),
          For: span(now - waiter.holder.since_ms),
        },
      ]),
      "",
    ),
  );
  part("deadlock-panel").hidden = !deadlocks.length;
  show("deadlocks", ...tables);
}

/** @type {number | undefined} When the page last showed what a node with a quorum said. */
let currentAt;

/** @param {string} cause Empty if all is well. */
function warn(cause) {
  if (!cause) currentAt = Date.now();
  part("problem").hidden = !cause;
  show("cause", cause);
  showAge();
}

function showAge() {
  const age =
    currentAt && `What follows was last known to be current ${span(Date.now() - currentAt)} ago.`;
  show("age", age || "What follows may be out of date.");
}

async function refresh() {
  const question = asked().toString();
  // The origin has no credentials, which the page's own address may have and fetch refuses.
  const address = new URL(`page/overview?${question}`, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) return warn(`The node says: ${(await response.text()).trim()}.`);
  /** @type {{cluster: Cluster, locks: Locks}} */
  const { cluster, locks } = await response.json();
  if (question !== asked().toString()) return;
  warn(cluster.problem ? `This node has ${cluster.problem}.` : "");
  const found = `${asked().has("search") ? "Locks found" : "Locks"}: ${count(locks.found.total)}`;
  show(
    "totals",
    `${found} · Waiters: ${count(cluster.waiters)} · Sessions: ${count(cluster.sessions)}`,
  );
  showCluster(cluster);
  showDeadlocks(locks.deadlocks, cluster.now_ms);
  showChosen(locks.chosen, cluster.now_ms);
  showFound(locks.found, cluster.now_ms);
  show("history", incidents(locks.history, cluster.now_ms));
}

const update = () => refresh().catch(() => warn("This node does not answer."));

function follow() {
  search.value = asked().get("search") ?? "";
  return update();
}

let typing = 0;
search.addEventListener("input", () => {
  history.replaceState(null, "", addressWith({ search: search.value.trim(), locks: 0 }));
  clearTimeout(typing);
  typing = setTimeout(update, TYPING_MS);
});
addEventListener("click", async (event) => {
  const { target, ctrlKey, metaKey, shiftKey } = event;
  if (
    !(target instanceof HTMLAnchorElement && target.matches(".lock")) ||
    ctrlKey ||
    metaKey ||
    shiftKey
  )
    return;
  event.preventDefault();
  history.pushState(null, "", target.href);
  await follow();
  part("lock").focus();
  part("chosen-panel").scrollIntoView();
});
addEventListener("hashchange", follow);
addEventListener("visibilitychange", update);
setInterval(showAge, PERIOD_MS);
await follow();
for (;;) {
  await new Promise((resume) => setTimeout(resume, PERIOD_MS));
  if (!document.hidden) await update();
}
