/**
 * Fair, fenced distributed locks from a quorlock cluster. Times are in milliseconds.
 *
 * ```ts
 * const client = await connect("10.0.0.1,10.0.0.2,10.0.0.3");
 * await client.withLock("orders/42", async ({ token, signal }) => settle(order, token, signal));
 * ```
 * @module
 */

export { Client, connect, escapeLevel as escape, type Settings } from "./client";
export { type Logger, setLogger } from "./engine";
export {
  BusyError,
  ClosedError,
  LockLostError,
  OutcomeUnknownError,
  QuorlockError,
  RefusedError,
  SessionExpiredError,
  TimedOutError,
  UnavailableError,
} from "./errors";
export { Guard } from "./guard";
export { type LockOptions, type Names, Owner } from "./locks";
export type { Applied, Holder, Loss, Stat, Znode } from "./records";
export { type Data, type NodeOptions, Transaction } from "./transaction";
