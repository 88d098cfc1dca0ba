import { types } from "node:util";
import { abortSignal, bytes, flag, options, text, time } from "./checks";
import { ask, newId, run } from "./engine";
import { Guard } from "./guard";
import { describe, type LockOptions, type Names } from "./locks";
import {
  type Applied,
  appliedOf,
  type Holder,
  type HolderFields,
  holderOf,
  type Stat,
  type StatFields,
  statOf,
  type Znode,
} from "./records";
import { type Data, type NodeOptions, Transaction } from "./transaction";

/** How to connect. One that is not given comes from its variable: `ca` from `QUORLOCK_CA`. */
export interface Settings {
  /** How long the cluster keeps this client's locks without hearing from it. 10,000 by default. */
  sessionTimeout?: number;
  connectTimeout?: number;
  /** Whether to use the addresses that the members advertise too. */
  discovery?: boolean;
  hostName?: string;
  /** `user:secret`. It needs `ca`. */
  secret?: string;
  digest?: string;
  secretFile?: string;
  /** Connects with TLS, and trusts the authority in this PEM file. */
  ca?: string;
  cert?: string;
  key?: string;
  /** Aborting it ends the attempt to connect. */
  signal?: AbortSignal;
}

/** In the order in which the engine reads them. */
const SETTINGS = {
  sessionTimeout: time,
  connectTimeout: time,
  discovery: flag,
  hostName: text,
  secret: text,
  digest: text,
  secretFile: text,
  ca: text,
  cert: text,
  key: text,
};

/** Opens a session. `endpoints` lists some or all nodes, and is `QUORLOCK_ENDPOINTS` by default. */
export async function connect(
  endpoints?: string | readonly string[],
  given: Settings = {},
): Promise<Client> {
  const { signal, ...settings } = options(given, { ...SETTINGS, signal: abortSignal });
  const names =
    endpoints === undefined ? null : [endpoints].flat().map((it) => text("an endpoint", it));
  const values = Object.keys(SETTINGS).map((key) => settings[key as keyof typeof SETTINGS]);
  const call = newId();
  await run("connect", [names?.join(), ...values], { call, signal });
  return new Client(call);
}

/** One level of a name for any text: `` client.lock(`users/${escape(email)}`) ``. */
export function escapeLevel(anyText: string): string {
  return ask("escape", text("the text", anyText));
}

type Work<T> = (guard: Guard) => T | Promise<T>;

/** One session, for the whole process. A thread of its own renews it, even if the event loop is busy. */
export class Client implements AsyncDisposable {
  readonly #id: number;

  /** @internal */
  constructor(id: number) {
    this.#id = id;
  }

  /** Ends the session. Its guards turn invalid, and then its locks are released. */
  async close(): Promise<void> {
    await run("close", [this.#id]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #acquire({ names, args, signal }: ReturnType<typeof describe>): Promise<Guard> {
    const call = newId();
    return new Guard(call, names, await run("acquire", [this.#id, ...args], { call, signal }));
  }

  /** Waits in turn for a lock of any kind. By default it is a mutex. */
  async lock(names: Names, given: LockOptions = {}): Promise<Guard> {
    return this.#acquire(describe(names, given));
  }

  /** Runs `work` under a lock. It rejects with `LockLostError` if the lock was lost meanwhile. */
  withLock<T>(names: Names, work: Work<T>): Promise<T>;
  withLock<T>(names: Names, given: LockOptions, work: Work<T>): Promise<T>;
  async withLock<T>(names: Names, ...rest: [Work<T>] | [LockOptions, Work<T>]): Promise<T> {
    const [given, work] = rest.length === 2 ? rest : [{}, rest[0]];
    if (typeof work !== "function") throw new TypeError("the last argument must be a function");
    if (types.isGeneratorFunction(work))
      throw new TypeError("a generator would run after the release");
    const guard = await this.lock(names, given);
    let result: T;
    try {
      result = await work(guard);
    } catch (error) {
      await guard.release().catch(() => {});
      throw error;
    }
    await guard.release();
    return result;
  }

  /** Waits to lead an election. Observers then see `value`, and releasing the guard resigns. */
  async campaign(
    election: string,
    value: Data,
    given: Omit<LockOptions, "shared" | "permits"> = {},
  ): Promise<Guard> {
    return this.#acquire(describe(election, given, bytes("a value", value)));
  }

  async leader(election: string): Promise<Holder | null> {
    return (await this.holders(election))[0] ?? null;
  }

  /** The present leader, and then each change. It may skip one that led only for a moment. */
  async *observe(
    election: string,
    given: { signal?: AbortSignal } = {},
  ): AsyncGenerator<Holder | null, never> {
    const manner = options(given, { signal: abortSignal });
    for (let known: bigint | null = null; ; ) {
      const args: unknown[] = [this.#id, text("a name", election), known];
      const fields = await run<HolderFields | null>("next_leader", args, manner);
      const leader = fields && holderOf(fields);
      known = leader?.token ?? 0n;
      yield leader;
    }
  }

  #at<T>(path: string, name: string, ...args: unknown[]): Promise<T> {
    return run(name, [this.#id, text("a path", path), ...args]);
  }

  async holders(name: string): Promise<Holder[]> {
    return (await this.#at<HolderFields[]>(name, "holders")).map(holderOf);
  }

  /** Takes the lock from the holder that has `token`. It moves once that one has stopped. */
  async evict(name: string, token: bigint, reason = ""): Promise<void> {
    if (typeof token !== "bigint") throw new TypeError("a token must be a bigint");
    if (token !== BigInt.asIntN(64, token)) throw new RangeError(`${token} is no token`);
    await this.#at(name, "evict", token, text("the reason", reason));
  }

  /** A missing node rejects with `RefusedError`, whose code is `no_node`. */
  async get(path: string): Promise<Znode> {
    const [value, stat] = await this.#at<[Buffer, StatFields]>(path, "get");
    return { value, stat: statOf(stat) };
  }

  async exists(path: string): Promise<Stat | null> {
    const stat = await this.#at<StatFields | null>(path, "exists");
    return stat && statOf(stat);
  }

  async children(path: string): Promise<string[]> {
    return this.#at(path, "children");
  }

  async commit(transaction: Transaction): Promise<Applied[]> {
    return appliedOf(await run("commit", [this.#id, Transaction.stepsOf(transaction)]));
  }

  async create(path: string, value?: Data, given?: NodeOptions): Promise<Applied> {
    return (await this.commit(new Transaction().create(path, value, given)))[0];
  }

  /** With a `version`, it rejects with the code `bad_version` if the node is at another. */
  async set(path: string, value: Data, version?: number): Promise<Stat> {
    return (await this.commit(new Transaction().set(path, value, version)))[0].stat;
  }

  async delete(path: string, version?: number): Promise<void> {
    await this.commit(new Transaction().delete(path, version));
  }
}
