// The addon, with its calls as promises.

import { debuglog } from "node:util";
import { type Outcome, resultOf } from "./errors";

interface Native {
  newId(): number;
  start(call: number, name: string, args: unknown[]): void;
  take(call: number): Outcome | null;
  cancel(call: number): void;
  ask(name: string, args: unknown[]): Outcome;
}

const listeners = new Map<number, (outcome: Outcome) => void>();

const native: Native = new (require("./quorlock.node").Engine)((call: number) => {
  const outcome = native.take(call);
  if (outcome) listeners.get(call)?.(outcome);
});

/** Keeps the process alive while a caller waits. Holding a lock does not. */
const anchor = setInterval(() => {}, 2 ** 30).unref();
let waiting = 0;

export const newId = (): number => native.newId();

export function ask<T>(name: string, ...args: unknown[]): T {
  return resultOf(native.ask(name, args));
}

interface Manner {
  call?: number;
  signal?: AbortSignal;
  isBackground?: boolean;
}

export async function run<T>(name: string, args: unknown[], manner: Manner = {}): Promise<T> {
  const { call = newId(), signal, isBackground } = manner;
  signal?.throwIfAborted();
  let abort = () => {};
  if (!isBackground && waiting++ === 0) anchor.ref();
  try {
    return resultOf(
      await new Promise<Outcome>((resolve, reject) => {
        abort = () => reject(signal?.reason);
        signal?.addEventListener("abort", abort);
        listeners.set(call, resolve);
        native.start(call, name, args);
      }),
    );
  } catch (error) {
    native.cancel(call);
    throw error;
  } finally {
    listeners.delete(call);
    signal?.removeEventListener("abort", abort);
    if (!isBackground && --waiting === 0) anchor.unref();
  }
}

/** `console` is one, as are the loggers of pino and winston. */
export type Logger = Record<"debug" | "info" | "warn", (message: string) => unknown>;

const debug = (message: string) => debuglog("quorlock")("%s", message);
let logger: Logger = { debug, info: debug, warn: debug };

/** Where the client's log goes. By default it goes to standard error with `NODE_DEBUG=quorlock`. */
export function setLogger(to: Logger): void {
  if ([to?.debug, to?.info, to?.warn].some((method) => typeof method !== "function")) {
    throw new TypeError("a logger has the methods debug, info and warn");
  }
  logger = to;
}

async function forwardLog(): Promise<never> {
  for (;;) {
    const [level, line] = await run<[keyof Logger, string]>("next_log_line", [], {
      isBackground: true,
    });
    queueMicrotask(() => logger[level](line));
  }
}

forwardLog();
