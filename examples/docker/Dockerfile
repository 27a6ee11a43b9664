# From the root of the repository: docker build -f examples/docker/Dockerfile .
FROM node:22-bookworm-slim AS tsagent
WORKDIR /src
COPY . .
RUN npm ci --ignore-scripts && npm run build

# Your application's image. tsagent needs only the node binary and its own two folders.
FROM python:3.12-slim-bookworm
COPY --from=tsagent /usr/local/bin/node /usr/local/bin/node
COPY --from=tsagent /src/bin /opt/tsagent/bin
COPY --from=tsagent /src/dist /opt/tsagent/dist
ENV PATH=/opt/tsagent/bin:$PATH

COPY examples/wrapped-program/server.py /app/server.py
USER nobody
ENTRYPOINT ["tsagent", "run", "--service", "hello:8080", "--check-http", "http://127.0.0.1:8080/", "--"]
CMD ["python3", "/app/server.py"]
