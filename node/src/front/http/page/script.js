// Users' text enters the page only as text nodes and attribute values. The types are those of page.rs.

/**
 * @typedef {{host: string, pid: number, is_zookeeper: boolean}} Identity
 * @typedef {{lock: string, identity: Identity, label: string, token: string, since_ms: number}} Holder
 * @typedef {{holder: Holder, number: number, watches: number | null, state: string, mode: string}} Contender
 * @typedef {{head: Contender, waiters: number, waiting_since_ms: number | null}} Crowd
 * @typedef {{waiter: Holder, blocker: Holder}} Wait
 * @typedef {{user: string | null, identity: Identity}} Party
 * @typedef {{time_ms: number, who: Party, what: string, why: string, holder: Holder | null}} Incident
 * @typedef {{id: string, role: string, lag: number | null, address: string | null,
 *   version: string | null}} Member
 * @typedef {{unix: number, grants: number, waited_ms: number}} Second
 * @typedef {{id: string | null, node: string, version: string, problem: string | null, now_ms: number,
 *   cluster_version: number, members: Member[], sessions: number, waiters: number, recent: Second[]}} Cluster
 * @typedef {{count: number, crowds: Crowd[], lock: string | null, queue: Contender[], has_more: boolean,
 *   history: Incident[], deadlocks: Wait[][]}} Locks
 * @typedef {Element | string} Content
 */

const PERIOD_MS = 1000;
const PATIENCE_MS = 5000;
const PLOT_SECONDS = 120;
const ROW = 28;
const GUTTER = 44;

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const under = /** @type {HTMLInputElement} */ (part("under"));
const chosen = () => new URLSearchParams(location.hash.slice(1));

/**
 * Spells out the characters that would hide or reorder text.
 * @param {string} text
 */
const visible = (text) =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (c) =>
    c === "\n" ? "\\n" : `\\u{${c.codePointAt(0)?.toString(16)}}`,
  );

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Content[]} children
 */
function make(tag, attributes, ...children) {
  const element = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return element;
}

/**
 * Replaces only what differs, so that a selection or the focus outlasts a refresh.
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  const children = [...fresh.childNodes];
  if (old.cloneNode().isEqualNode(fresh.cloneNode()) && old.childNodes.length === children.length) {
    for (const [at, child] of children.entries()) patch(old.childNodes[at], child);
  } else {
    old.parentNode?.replaceChild(fresh, old);
  }
}

/**
 * @param {string} id
 * @param {Content[]} contents
 */
const show = (id, ...contents) => patch(part(id), make(part(id).localName, { id }, ...contents));

/** @param {string} text */
const note = (text) => make("p", { class: "note" }, text);

/** @param {string} word */
const badge = (word) => make("span", { class: word }, word);

/**
 * @param {string[]} headings
 * @param {Content[][]} rows
 * @param {string} ifEmpty
 */
function table(headings, rows, ifEmpty) {
  /** @param {Content} content */
  const cell = (content) =>
    make(
      "td",
      { title: typeof content === "string" ? visible(content) : (content.textContent ?? "") },
      content,
    );
  const head = make("tr", {}, ...headings.map((text) => make("th", { scope: "col" }, text)));
  const body = rows.map((row) => make("tr", {}, ...row.map(cell)));
  return rows.length ? make("table", {}, head, ...body) : note(ifEmpty);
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

/** @param {Identity} client */
const name = ({ host, pid, is_zookeeper }) =>
  is_zookeeper ? `${host} (ZooKeeper)` : pid ? `${host}, pid ${pid}` : host;

/** @param {string} lock */
function link(lock) {
  const target = chosen();
  target.set("lock", lock);
  return make("a", { href: `#${target}` }, lock);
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
  const rows = members.map((it) => [
    it.id,
    badge(it.role),
    it.lag === null ? "" : count(it.lag),
    it.address ?? "",
    it.version ?? "",
  ]);
  const headings = ["Node", "Role", "Lag in entries", "Client address", "Version"];
  show("members", table(headings, rows, "None yet."));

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
 * From each waiter's row to that of the entry that it watches.
 * @param {Contender[]} queue
 */
function arrows(queue) {
  const paths = queue.flatMap(({ number, watches }, row) => {
    const target = queue.findIndex((it) => it.number === watches);
    if (target < 0) return [];
    const [from, to] = [(row + 1.5) * ROW - 3, (target + 1.5) * ROW + 4];
    const [edge, bend] = [GUTTER - 6, Math.max(-4, 20 - 8 * (row - target - 1))];
    const d = `M${edge} ${from}C${bend} ${from} ${bend} ${to} ${edge} ${to}m-5 -4l5 4l-5 4`;
    return [make("path", { class: "arrow", d, "data-link": `${number}>${watches}` })];
  });
  const size = { width: `${GUTTER}`, height: `${(queue.length + 1) * ROW}`, "aria-hidden": "true" };
  return make("svg", size, ...paths);
}

/**
 * @param {Locks} locks
 * @param {number} now
 */
function showLocks({ crowds, lock, queue, has_more, history }, now) {
  const busiest = crowds.map(({ head: { holder, state }, waiters, waiting_since_ms }) => [
    link(holder.lock),
    count(waiters),
    waiting_since_ms === null ? "" : span(now - waiting_since_ms),
    name(holder.identity),
    holder.label,
    state === "waiting" ? "waits for another lock" : span(now - holder.since_ms),
  ]);
  const columns = ["Lock", "Waiters", "Longest wait", "Holder", "Label", "Held for"];
  show("crowds", table(columns, busiest, "No lock is held here."));

  const entries = queue.map(({ holder, number, watches, state, mode }) => [
    `#${number}`,
    badge(state),
    watches !== null ? `#${watches}` : state === "waiting" ? "permits or another lock" : "",
    mode,
    name(holder.identity),
    holder.label,
    holder.token,
    span(now - holder.since_ms),
  ]);
  const headings = ["Entry", "State", "Watches", "Mode", "Client", "Label", "Token", "For"];
  const chain = make(
    "div",
    { class: "chain" },
    arrows(queue),
    table(headings, entries, "Nobody holds it."),
  );
  show("lock", lock === null ? "Queue" : `Queue of ${lock}`);
  show(
    "queue",
    chain,
    has_more ? note("More wait behind these. quorlock who lists them all.") : "",
  );

  const incidents = history.map(({ time_ms, who, what, why, holder }) => [
    `${span(now - time_ms)} ago`,
    what,
    holder ? link(holder.lock) : "",
    holder ? `${name(holder.identity)}, token ${holder.token}` : "",
    who.user ? `${who.user} on ${name(who.identity)}` : name(who.identity),
    why,
  ]);
  const nothing = "No eviction, expiry or administrative call is on record here.";
  show("history", table(["When", "What", "Lock", "Holder", "Who", "Why"], incidents, nothing));
}

/**
 * @param {Wait[][]} deadlocks
 * @param {number} now
 */
function showDeadlocks(deadlocks, now) {
  const tables = deadlocks.map((waits) => {
    const rows = waits.map(({ waiter, blocker }) => [
      name(waiter.identity),
      link(waiter.lock),
      name(blocker.identity),
      span(now - waiter.since_ms),
    ]);
    return table(["Client", "Waits for", "Behind", "For"], rows, "");
  });
  part("deadlock-panel").hidden = !deadlocks.length;
  show("deadlocks", ...tables);
}

/** @param {string} text */
function warn(text) {
  if (part("problem").textContent !== visible(text)) part("problem").textContent = visible(text);
  part("problem").hidden = !text;
}

async function refresh() {
  const asked = chosen().toString();
  // The origin has no credentials, which the page's own address may have and fetch refuses.
  const address = new URL(`page/overview?${asked}`, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) return warn(`The node says: ${(await response.text()).trim()}`);
  /** @type {{cluster: Cluster, locks: Locks}} */
  const { cluster, locks } = await response.json();
  if (asked !== chosen().toString()) return;
  warn(cluster.problem ? `This node has ${cluster.problem}. What follows may be out of date.` : "");
  show(
    "totals",
    `Locks: ${count(locks.count)} · Waiters: ${count(cluster.waiters)} · Sessions: ${count(cluster.sessions)}`,
  );
  showCluster(cluster);
  showDeadlocks(locks.deadlocks, cluster.now_ms);
  showLocks(locks, cluster.now_ms);
}

const update = () =>
  refresh().catch(() => warn("This node does not answer. What follows is out of date."));

function follow() {
  under.value = chosen().get("under") ?? "";
  update();
}

under.addEventListener("change", () => {
  const path = under.value.trim().replace(/\/+$/, "");
  location.hash = path ? new URLSearchParams({ under: path }).toString() : "";
});
addEventListener("hashchange", follow);
follow();
for (;;) {
  await new Promise((resume) => setTimeout(resume, PERIOD_MS));
  if (!document.hidden) await update();
}
