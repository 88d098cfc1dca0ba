// Checks of arguments, for callers that no compiler has checked. The addon would round or mend them.

export function text(what: string, value: unknown): string {
  if (typeof value !== "string") throw new TypeError(`${what} must be a string`);
  if (!value.isWellFormed()) throw new RangeError(`${what} has half of a surrogate pair`);
  return value;
}

export function flag(what: string, value: unknown): boolean {
  if (typeof value !== "boolean") throw new TypeError(`${what} must be true or false`);
  return value;
}

export function count(what: string, value: unknown): number {
  if (typeof value !== "number") throw new TypeError(`${what} must be a number`);
  if (Number.isSafeInteger(value) && value >= 0) return value;
  throw new RangeError(`${what} must be finite, whole and not negative, but is ${value}`);
}

export function time(what: string, value: unknown): number {
  return count(what, typeof value === "number" && value > 0 ? Math.ceil(value) : value);
}

export function bytes(what: string, value: unknown): Uint8Array {
  if (typeof value === "string") return Buffer.from(text(what, value));
  if (value instanceof Uint8Array) return value;
  throw new TypeError(`${what} must be a string or a Uint8Array`);
}

export function abortSignal(what: string, value: unknown): AbortSignal {
  if (value instanceof AbortSignal) return value;
  throw new TypeError(`${what} must be an AbortSignal`);
}

type Check<T> = (what: string, value: unknown) => T;

export function optional<T>(check: Check<T>, what: string, value: unknown): T | undefined {
  return value === undefined || value === null ? undefined : check(what, value);
}

/** Each option as its check returns it. One that is not known is refused, since it may be mistyped. */
export function options<T extends object>(
  given: unknown,
  checks: { [Key in keyof T]: Check<T[Key]> },
): Partial<T> {
  if (typeof given !== "object" || given === null) throw new TypeError("options must be an object");
  const entries = Object.entries(given).map(([key, value]) => {
    if (!Object.hasOwn(checks, key)) throw new TypeError(`there is no option "${key}"`);
    return [key, optional(checks[key as keyof T], key, value)];
  });
  return Object.fromEntries(entries);
}
