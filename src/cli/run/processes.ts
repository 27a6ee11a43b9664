// What Linux's /proc says about processes and their descriptors. Where there is none, every list is empty.
import { constants, lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { constants as system } from "node:os";
import { signalPipe } from "../../runtime/environment.js";
import { sendSignal } from "../../runtime/program.js";

interface ProcessEntry {
  pid: number;
  isZombie: boolean;
  parent: number;
  group: number;
  session: number;
}

/** A process may end, or turn out to be another user's, between any two reads. */
export function unlessUnreadable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function processes(): ProcessEntry[] {
  const pids = unlessUnreadable(() => readdirSync("/proc").filter((name) => /^\d+$/.test(name))) ?? [];
  return pids.flatMap((pid) => {
    const stat = unlessUnreadable(() => readFileSync(`/proc/${pid}/stat`, "latin1"));
    if (!stat) return [];
    // The program's name comes before these fields, in brackets, and may hold anything.
    const [state, parent, group, session] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return {
      pid: Number(pid),
      isZombie: state === "Z",
      parent: Number(parent),
      group: Number(group),
      session: Number(session),
    };
  });
}

/** Zombies do not count: as PID 1 we inherit orphans that nothing reaps. */
export function isGroupRunning(group: number): boolean {
  if (!sendSignal(-group, 0)) return false;
  const members = processes().filter((entry) => entry.group === group);
  return members.length === 0 || members.some(({ isZombie }) => !isZombie);
}

/** Whether the process neither catches the signal nor blocks it to wait for it, and so would end or miss it. */
export function wouldMishandle(pid: number, signal: NodeJS.Signals): boolean {
  const status = unlessUnreadable(() => readFileSync(`/proc/${pid}/status`, "latin1")) ?? "";
  const masks = [...status.matchAll(/^Sig(?:Cgt|Blk):\s*([0-9a-f]+)$/gm)].map(([, hex]) =>
    BigInt(`0x${hex}`),
  );
  const bit = 1n << BigInt(system.signals[signal] - 1);
  return masks.length > 0 && masks.every((mask) => (mask & bit) === 0n);
}

/** The processes in the session that `leader` leads, and their descendants. */
export function familyOf(leader: number): number[] {
  const all = processes();
  const family = new Set(all.filter(({ session }) => session === leader).map(({ pid }) => pid));
  for (const member of family) {
    for (const { pid, parent } of all) if (parent === member) family.add(pid);
  }
  return [...family];
}

/** What each open descriptor stands for, such as `socket:[1234]`. Undefined if we may not look. */
export function descriptorsOf(pid: number | "self"): Map<number, string> | undefined {
  const names = unlessUnreadable(() => readdirSync(`/proc/${pid}/fd`));
  if (!names) return undefined;
  const targets = new Map<number, string>();
  for (const name of names) {
    const target = unlessUnreadable(() => readlinkSync(`/proc/${pid}/fd/${name}`));
    if (target) targets.set(Number(name), target);
  }
  return names.length > 0 && targets.size === 0 ? undefined : targets;
}

/**
 * The descriptors above 2 that we were started with. Node marks them close-on-exec like its own, so they are told
 * apart by kind, which works only until we have opened a file or a socket.
 */
export function inheritedDescriptors(): number[] {
  const open = [...(descriptorsOf("self") ?? [])].filter(([fd]) => fd > 2);
  const channel = (process.channel as { fd?: number } | undefined)?.fd;
  // Node's first descriptor is an epoll, and it took the lowest free number.
  const firstOfNode = Math.min(
    ...open.filter(([, target]) => target.endsWith("[eventpoll]")).map(([fd]) => fd),
  );
  const launchersPipe = open.find(([fd]) => fd === signalPipe())?.[1];
  const isOfNode = (fd: number, target: string): boolean => {
    if (target === launchersPipe) return true;
    if (fd < firstOfNode) return false;
    // libuv keeps a spare /dev/null, and OpenSSL may keep /dev/urandom.
    if (target === "/dev/null" || target === "/dev/urandom") return !isWritable(fd);
    if (!target.startsWith("pipe:")) return target.startsWith("anon_inode:");
    // Of its own pipes, Node holds both ends.
    return open.some(([other, pipe]) => pipe === target && isWritable(other) !== isWritable(fd));
  };
  return open.filter(([fd, target]) => fd !== channel && !isOfNode(fd, target)).map(([fd]) => fd);
}

function isWritable(fd: number): boolean {
  return (lstatSync(`/proc/self/fd/${fd}`).mode & constants.S_IWUSR) !== 0;
}
