import type { ServiceHealth } from "../../rpc/types.js";

/** Whether an instance has all of these tags. The servers ignore the case of tags, and so do we. */
export function hasTags({ Service }: ServiceHealth, wanted: readonly string[]): boolean {
  return wanted.every((tag) => Service.Tags?.some((own) => own.toLowerCase() === tag.toLowerCase()));
}

export function hasNodeMeta({ Node }: ServiceHealth, wanted: Record<string, string>): boolean {
  return Object.entries(wanted).every(([key, value]) => Node.Meta?.[key] === value);
}
