#!/bin/sh
# Usage: install-executable.sh PREFIX
# Copies dist/tsagent to PREFIX/bin, and this Node's loader and libraries to PREFIX/lib/tsagent, where the
# executable looks first. It then runs on any Linux for this processor, whatever C library that has.
set -eu
prefix=$1
node=$(node --print process.execPath)
cd "$(dirname "$0")/.."
mkdir -p "$prefix/bin" "$prefix/lib/tsagent" "$prefix/share/doc/tsagent"
cp dist/tsagent "$prefix/bin"
for library in $(ldd "$node" | grep -o '/[^ ]*'); do cp "$library" "$prefix/lib/tsagent"; done
cp LICENSE dist/THIRD-PARTY-NOTICES.txt dist/sbom.cdx.json "$prefix/share/doc/tsagent"
node_licence=${node%/bin/*}/LICENSE
if [ -f "$node_licence" ]; then cp "$node_licence" "$prefix/share/doc/tsagent/NODE-LICENSE"; fi
"$prefix/bin/tsagent" version
