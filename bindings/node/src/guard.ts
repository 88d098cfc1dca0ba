import { time } from "./checks";
import { ask, run } from "./engine";
import { LockLostError } from "./errors";
import { type Applied, appliedOf, type Loss } from "./records";
import { Transaction } from "./transaction";

/** A held lock. It stays held until it is released, its client is closed or the process exits. */
export class Guard implements AsyncDisposable {
  /** The fencing token. Have the resource refuse a lower one than it has seen. */
  readonly token: bigint;
  /** Which of a semaphore's permits it holds, counted from 0. */
  readonly slots: readonly number[];
  /** For a multi-lock, the first. */
  readonly name: string;
  readonly names: readonly string[];
  readonly #id: number;
  #isReleased = false;
  #aborter?: AbortController;

  /** @internal */
  constructor(id: number, names: string[], [token, slots]: [bigint, bigint[]]) {
    this.#id = id;
    this.token = token;
    this.slots = slots.map(Number);
    this.name = names[0];
    this.names = names;
  }

  #state(): [Loss | null, bigint, bigint | null] {
    return this.#isReleased ? ["released", 0n, null] : ask("state", this.#id);
  }

  /** Why the lock is no longer held, or null. It reads a clock and makes no network call. */
  get loss(): Loss | null {
    return this.#state()[0];
  }

  get isHeld(): boolean {
    return this.loss === null;
  }

  /** Throws `LockLostError` unless the lock is held at this moment. */
  check(): void {
    if (this.#isReleased) throw new LockLostError("the lock was released", "released");
    ask("check", this.#id);
  }

  /** For how long nobody else can get the lock, even if the cluster falls silent. */
  get reservedFor(): number {
    return Number(this.#state()[1]);
  }

  /** The time that is left of the maximum hold, if there is one. */
  get holdLeft(): number | null {
    const left = this.#state()[2];
    return left === null ? null : Number(left);
  }

  /**
   * Aborts with a `LockLostError` when the lock is lost or released. That needs a turn of the event
   * loop, so after long work that does not await, use `check`.
   */
  get signal(): AbortSignal {
    if (!this.#aborter) {
      this.#aborter = new AbortController();
      this.#abortIfLost();
      const released = { signal: this.#aborter.signal, isBackground: true };
      run("lost", [this.#id], released).then(
        () => this.#abortIfLost(),
        () => {},
      );
    }
    return this.#aborter.signal;
  }

  #abortIfLost(): void {
    try {
      if (this.#aborter) this.check();
    } catch (loss) {
      this.#aborter?.abort(loss);
    }
  }

  async #run<T>(name: string, ...args: unknown[]): Promise<T> {
    this.check();
    return run(name, [this.#id, ...args]);
  }

  /** Rejects with `LockLostError` if the lock was lost before. A second call does nothing. */
  async release(): Promise<void> {
    if (this.#isReleased) return;
    this.#abortIfLost();
    this.#isReleased = true;
    this.#abortIfLost();
    await run("release", [this.#id]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  /** Moves the end of the maximum hold to this long from now. It never shortens the hold. */
  async extend(length: number): Promise<void> {
    await this.#run("extend", time("the time", length));
  }

  /** Turns a write lock into a read lock, in place. Whatever comes of it, write no more. */
  async downgrade(): Promise<void> {
    await this.#run("downgrade");
  }

  /** Commits only if the cluster still has this lock granted. */
  async commit(transaction: Transaction): Promise<Applied[]> {
    return appliedOf(await this.#run("commit_guarded", Transaction.stepsOf(transaction)));
  }
}
