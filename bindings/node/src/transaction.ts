import { bytes, count, flag, optional, options, text, time } from "./checks";

/** A string is stored as UTF-8. */
export type Data = string | Uint8Array;

export interface NodeOptions {
  /** Creates missing parents too. */
  parents?: boolean;
  /** Appends a number of ten digits to the path. */
  sequential?: boolean;
  /** The node goes with this client's session. */
  ephemeral?: boolean;
  /** The node goes with its last child. */
  container?: boolean;
  /** The node goes once it has no child and has not been set for this long. */
  ttl?: number;
}

const NODE_OPTIONS = {
  parents: flag,
  sequential: flag,
  ephemeral: flag,
  container: flag,
  ttl: time,
};

/**
 * Steps that take effect together or not at all. Without a `version`, any matches.
 *
 * ```ts
 * await guard.commit(new Transaction().set("stock/42", "99").create("sold/", "", { sequential: true }));
 * ```
 */
export class Transaction {
  readonly #steps: unknown[][] = [];

  /** @internal */
  static stepsOf(transaction: Transaction): unknown[][] {
    if (transaction instanceof Transaction) return transaction.#steps;
    throw new TypeError("commit takes a Transaction");
  }

  #add(action: string, path: string, ...rest: unknown[]): this {
    this.#steps.push([action, text("a path", path), ...rest]);
    return this;
  }

  create(path: string, value: Data = "", given: NodeOptions = {}): this {
    const { parents, sequential, ephemeral, container, ttl } = options(given, NODE_OPTIONS);
    const flags = [parents, sequential, ephemeral, container].map(Boolean);
    return this.#add("create", path, bytes("a value", value), ...flags, ttl);
  }

  set(path: string, value: Data, version?: number): this {
    return this.#add("set", path, bytes("a value", value), optional(count, "version", version));
  }

  delete(path: string, version?: number): this {
    return this.#add("delete", path, optional(count, "version", version));
  }

  /** Requires that the node exists. */
  check(path: string, version?: number): this {
    return this.#add("check", path, optional(count, "version", version));
  }
}
