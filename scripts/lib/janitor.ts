import { spawn } from "node:child_process";
import type { Socket } from "node:net";

// Our end of the pipe closes however we die, SIGKILL included, which no exit handler could promise.
const SCRIPT = `
while read -r kind value; do
  case $kind in
    groups) groups=$value ;;
    namespace) namespaces="$namespaces $value" ;;
    path) set -- "$@" "$value" ;;
  esac
done
for group in $groups; do kill -s KILL -- "-$group"; done
for namespace in $namespaces; do ip netns delete "$namespace"; done
rm -rf -- "$@" || { sleep 1; rm -rf -- "$@"; }
`;

const groups = new Set<number>();
let pipe: Socket | undefined;

function tell(line: string): void {
  if (!pipe) {
    const janitor = spawn("/bin/sh", ["-c", SCRIPT], { detached: true, stdio: ["pipe", "ignore", "ignore"] });
    // Where there is no shell to be had, we go on without this safety net.
    janitor.on("error", () => {}).unref();
    pipe = (janitor.stdin as Socket).on("error", () => {}).unref();
  }
  pipe.write(`${line}\n`);
}

/** Has a process group killed when this process ends. Call the result once the group is gone. */
export function killAtExit(group: number): () => void {
  const report = (): void => tell(`groups ${[...groups].join(" ")}`);
  groups.add(group);
  report();
  return () => {
    groups.delete(group);
    report();
  };
}

export function removeAtExit(path: string): void {
  tell(`path ${path}`);
}

export function deleteNamespaceAtExit(name: string): void {
  tell(`namespace ${name}`);
}
