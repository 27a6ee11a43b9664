#!/bin/sh
# Usage: TSAGENT_JOIN=consul.internal ./start.sh
# With exec, signals go to tsagent and not to this shell.
exec tsagent run --service hello:8080 --check-http "http://${HOST:-127.0.0.1}:8080/" \
  -- python3 "$(dirname "$0")/server.py"
