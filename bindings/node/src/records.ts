// What the cluster tells, and how the engine's lists become that.

/**
 * Why a guard is no longer valid. It has `lapsed` if its session was not renewed in time. `revoked` is an
 * eviction or a maximum hold, on a cluster that is being upgraded from 0.1.0 and does not say which.
 */
export type Loss =
  "lapsed" | "session_ended" | "evicted" | "maximum_hold" | "revoked" | "closed" | "released";

/** Who has a lock. */
export interface Holder {
  path: string;
  host: string;
  pid: number;
  label: string;
  token: bigint;
  since: Date;
  /** What it campaigned with, in an election. */
  value: Buffer;
}

/** A znode's metadata. */
export interface Stat {
  /** How often its value has been set. */
  version: number;
  created: Date;
  modified: Date;
  children: number;
  isEphemeral: boolean;
}

export interface Znode {
  value: Buffer;
  stat: Stat;
}

/** The node that one step of a transaction worked on. A sequential one has its number. */
export interface Applied {
  path: string;
  stat: Stat;
}

export type HolderFields = [string, string, bigint, string, bigint, bigint, Buffer];
export type StatFields = [bigint, bigint, bigint, bigint, boolean];

export function holderOf([path, host, pid, label, token, since, value]: HolderFields): Holder {
  return { path, host, pid: Number(pid), label, token, since: new Date(Number(since)), value };
}

export function statOf([version, created, modified, children, isEphemeral]: StatFields): Stat {
  return {
    version: Number(version),
    created: new Date(Number(created)),
    modified: new Date(Number(modified)),
    children: Number(children),
    isEphemeral,
  };
}

export function appliedOf(steps: [string, StatFields][]): Applied[] {
  return steps.map(([path, stat]) => ({ path, stat: statOf(stat) }));
}
