// Describing an acquisition.

import { abortSignal, count, flag, options, text, time } from "./checks";
import { newId } from "./engine";

/** One lock, or several that are taken together or not at all. */
export type Names =
  string | readonly string[] | { exclusive?: readonly string[]; shared?: readonly string[] };

/** Whoever has this may take a lock that it already holds. Pass it down to the code that may. */
export class Owner {
  /** @internal */
  readonly id = newId();
}

export interface LockOptions {
  /** Takes the read side of a read/write lock. */
  shared?: boolean;
  /** Takes `take` permits, or one, of a semaphore that has `of`. Every user must give the same `of`. */
  permits?: { take?: number; of: number };
  /** Rejects with `TimedOutError` after this long, or with 0 `BusyError` at once. */
  wait?: number;
  /** Aborting it ends the wait, and leaves the queue. It has no effect after the grant. */
  signal?: AbortSignal;
  /** Says to others what the lock is held for. */
  label?: string;
  /** Keeps others out this long from the grant, even after the release. */
  atLeast?: number;
  /** Loses the guard this long after the grant. */
  atMost?: number;
  owner?: Owner;
}

const LOCK_OPTIONS = {
  shared: flag,
  permits(_: string, value: unknown): number[] {
    const { take = 1, of } = options(value, { take: count, of: count });
    return [take, count("permits.of", of)];
  },
  wait: time,
  signal: abortSignal,
  label: text,
  atLeast: time,
  atMost: time,
  owner(what: string, value: unknown): number {
    if (value instanceof Owner) return value.id;
    throw new TypeError(`${what} must be an Owner`);
  },
};

function texts(what: string, value: unknown): string[] {
  if (!Array.isArray(value)) throw new TypeError(`${what} must be an array`);
  return Array.from(value, (name) => text("a lock's name", name));
}

/** @internal */
export function describe(names: Names, given: LockOptions, value?: Uint8Array) {
  const it = options(given, LOCK_OPTIONS);
  const isMixed = typeof names === "object" && names !== null && !Array.isArray(names);
  const lists = isMixed ? names : { [it.shared ? "shared" : "exclusive"]: [names].flat() };
  if (isMixed && it.shared) throw new TypeError("list the shared names, or give the option");
  const { exclusive = [], shared = [] } = options(lists, { exclusive: texts, shared: texts });
  const args = [
    exclusive,
    shared,
    it.permits,
    value,
    it.wait,
    it.label,
    it.atLeast,
    it.atMost,
    it.owner,
  ];
  return { names: [...exclusive, ...shared], args, signal: it.signal };
}
