/** What doctor looks at, in order. Scripts match on these. */
export const SUBJECTS = [
  "certificates",
  "auto-config",
  "port",
  "resolve",
  "tcp",
  "key",
  "datacenter",
  "udp-in",
  "udp-out",
  "advertise",
  "name",
  "rpc",
  "tls",
  "leader",
  "login",
  "tokens",
] as const;

export type Subject = (typeof SUBJECTS)[number];

/** Plain data, with no token or key in it. A `fault` stops a join or a sync, and a `warning` may. */
export interface Finding {
  check: Subject;
  status: "ok" | "warning" | "fault" | "skipped";
  detail: string;
  fix?: string;
}

export class Findings {
  readonly #all: Finding[] = [];

  ok(check: Subject, detail: string): void {
    this.#all.push({ check, status: "ok", detail });
  }

  warn(check: Subject, detail: string, fix: string): void {
    this.#all.push({ check, status: "warning", detail, fix });
  }

  fault(check: Subject, detail: string, fix: string): void {
    this.#all.push({ check, status: "fault", detail, fix });
  }

  /** Trouble with one of several addresses or servers is a fault only if none of the others works. */
  trouble(othersWork: boolean, check: Subject, detail: string, fix: string): void {
    this[othersWork ? "warn" : "fault"](check, detail, fix);
  }

  /** Every subject is listed, so that silence about one cannot pass for health. */
  list(): Finding[] {
    return SUBJECTS.flatMap((check): Finding[] => {
      const own = this.#all.filter((finding) => finding.check === check);
      return own.length > 0
        ? own
        : [{ check, status: "skipped", detail: "not tested because of another fault" }];
    });
  }
}

export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}
