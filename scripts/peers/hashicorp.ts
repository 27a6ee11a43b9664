import { createHash } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { inflateRawSync } from "node:zlib";
import type { Source } from "./source.js";

const DOWNLOAD_TIMEOUT_MS = 10 * 60_000;

export function hashicorpReleases(baseUrl = "https://releases.hashicorp.com"): Source {
  return {
    name: "HashiCorp's releases",
    async install({ program, version }, prefix) {
      const folder = `${baseUrl}/${program}/${version}`;
      const file = `${program}_${version}_${goPlatform()}.zip`;
      const sums = (await download(`${folder}/${program}_${version}_SHA256SUMS`)).toString();
      const expected = sums
        .split("\n")
        .find((line) => line.endsWith(` ${file}`))
        ?.slice(0, 64);
      if (!expected) throw new Error(`the release has no ${file}`);
      const zip = await download(`${folder}/${file}`);
      const actual = createHash("sha256").update(zip).digest("hex");
      if (actual !== expected) throw new Error(`${file} has the checksum ${actual}, not ${expected}`);
      mkdirSync(join(prefix, "bin"), { recursive: true });
      writeFileSync(join(prefix, "bin", program), unzip(zip, program), { mode: 0o755 });
    },
  };
}

export function goPlatform(): string {
  // Releases this old have no build for Apple silicon, which runs the Intel one.
  if (process.platform === "darwin") return "darwin_amd64";
  const goNames: Record<string, string> = { x64: "amd64", ia32: "386" };
  return `${process.platform}_${goNames[process.arch] ?? process.arch}`;
}

async function download(url: string): Promise<Buffer> {
  const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) }).catch((error) => {
    throw new Error(`cannot fetch ${url}: ${(error.cause ?? error).message}`);
  });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return Buffer.from(await response.arrayBuffer());
}

/** One file out of a zip archive. Node has no unzip, and the machine need not have one either. */
function unzip(zip: Buffer, wanted: string): Buffer {
  const end = zip.lastIndexOf("PK\x05\x06");
  let entry = zip.readUInt32LE(end + 16);
  for (let remaining = zip.readUInt16LE(end + 10); remaining > 0; remaining--) {
    const nameLength = zip.readUInt16LE(entry + 28);
    if (zip.toString("utf8", entry + 46, entry + 46 + nameLength) === wanted) {
      const header = zip.readUInt32LE(entry + 42);
      const start = header + 30 + zip.readUInt16LE(header + 26) + zip.readUInt16LE(header + 28);
      const data = zip.subarray(start, start + zip.readUInt32LE(entry + 20));
      const isStored = zip.readUInt16LE(entry + 10) === 0;
      return isStored ? data : inflateRawSync(data);
    }
    entry += 46 + nameLength + zip.readUInt16LE(entry + 30) + zip.readUInt16LE(entry + 32);
  }
  throw new Error(`the archive holds no ${wanted}`);
}
