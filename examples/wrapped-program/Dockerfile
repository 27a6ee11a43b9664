ARG BASE_IMAGE=python:3.12-slim
FROM $BASE_IMAGE
COPY --from=tsagent /usr/local /usr/local
COPY server.py /app/
USER nobody
ENTRYPOINT ["tsagent", "run", "--service", "hello:8080", "--check-http", "http://127.0.0.1:8080/", "--", "python3", "/app/server.py"]
