import { join } from "node:path";
import { run } from "../../../scripts/lib/child.js";
import { defer, type Host, spawnProcess, tempDir } from "../../support/index.js";

/**
 * Its first process holds namespaces for mounts, processes and a network with no way out. However the tests end,
 * every container and mount goes with it, and podman's folders on the machine are never written to.
 */
const SANDBOX = `
  for folder in /run /var/lib /dev/shm; do mount -t tmpfs tmpfs $folder || exit; done
  ip link set lo up && echo ready && sleep 3600
  exit`;

export interface ContainerOptions {
  /** For `podman run`. */
  flags?: string[];
  /** Takes the place of the image's entrypoint. */
  entrypoint?: string[];
  /** Puts it behind podman's own bridge on its host, with these ports mapped. Otherwise it has the host's address. */
  ports?: string[];
}

/** A podman with no images, apart from the machine's own. */
export class Podman {
  readonly #folder = tempDir();
  #sandbox: number;

  static async start() {
    const podman = new Podman();
    const namespaces = ["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"];
    const sandbox = spawnProcess("unshare", [...namespaces, "sh", "-c", SANDBOX]);
    await sandbox.waitForOutput("ready");
    podman.#sandbox = sandbox.pid;
    return podman;
  }

  /** The arguments with which `nsenter` runs podman. */
  #enter(args: string[], host?: Host) {
    const namespace = (kind: string) => `/proc/${this.#sandbox}/ns/${kind}`;
    return [
      `--mount=${namespace("mnt")}`,
      `--pid=${namespace("pid_for_children")}`,
      `--net=${host ? `/run/netns/${host.namespace}` : namespace("net")}`,
      "podman",
      `--root=${join(this.#folder, "storage")}`,
      `--network-config-dir=${join(this.#folder, "networks")}`,
      ...["--storage-driver=overlay", "--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=runc"],
      ...args,
    ];
  }

  command(args: string[], host?: Host) {
    return run("nsenter", this.#enter(args, host));
  }

  /** Builds with no network. */
  build(tag: string, context: string, ...flags: string[]) {
    const how = ["--isolation=chroot", "--format=docker", "--pull-never", "--layers=false"];
    return this.command(["build", ...how, `--tag=${tag}`, ...flags, context]);
  }

  /** Starts a container on a test network's host. `name` is also its host name, and so its node's. */
  run(image: string, name: string, host: Host, { flags = [], entrypoint, ports }: ContainerOptions = {}) {
    const args = [
      ...["run", "--pull=never", `--name=${name}`, `--hostname=${name}`, "--http-proxy=false"],
      // podman's defaults are above what some machines allow.
      ...["--ulimit=nofile=1024:4096", "--ulimit=nproc=4096:4096"],
      ...["hosts", "resolv.conf"].map(
        (file) => `--volume=${join(host.network.folder, file)}:/etc/${file}:ro`,
      ),
      ...(ports?.map((port) => `--publish=${port}`) ?? ["--network=host"]),
      ...(entrypoint ? [`--entrypoint=${JSON.stringify(entrypoint)}`] : []),
      ...flags,
      image,
    ];
    const attached = spawnProcess("nsenter", this.#enter(args, host));
    const podman = (verb: string, ...rest: string[]) => this.command([verb, name, ...rest], host);
    defer(() => podman("rm", "--force", "--ignore", "--time=0"));
    return {
      name,
      ip: host.ip,
      /** `podman run` itself, which has the container's output and exit status. */
      process: attached,
      /** Runs `podman <verb> <this container> ...`. */
      podman,
    };
  }
}

export type Container = ReturnType<Podman["run"]>;
