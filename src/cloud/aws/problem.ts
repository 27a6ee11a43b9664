/** A failure in our own words. Those of AWS and its SDK are never shown: some repeat the signed request. */
export class Problem extends Error {}

/** The name or code by which an error is known, such as `ECONNREFUSED` or `AccessDenied`. */
export function codeOf(error: unknown): string {
  const { name, code, cause } = error as { name?: string; code?: string; cause?: unknown };
  return cause ? codeOf(cause) : plainWord(code ?? name);
}

export function plainWord(word: unknown): string {
  return typeof word === "string" && /^[A-Za-z_.]{1,64}$/.test(word) ? word : "an unknown error";
}
