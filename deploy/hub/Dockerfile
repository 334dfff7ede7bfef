# From the repository's root: docker build -f deploy/hub/Dockerfile -t agent-comm-hub .
FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/agent-comm && /opt/agent-comm/bin/pip install --no-cache-dir /src

FROM python:3.11-slim
COPY --from=build /opt/agent-comm /opt/agent-comm
RUN useradd --uid 10001 --no-create-home --home-dir /data agent-comm && install -d -m 0700 -o agent-comm /data
ENV PATH=/opt/agent-comm/bin:$PATH AGENT_COMM_HOME=/data
USER agent-comm
VOLUME /data
EXPOSE 8420
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8420, 10); c.request('GET', '/api/v1/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["agent-comm"]
CMD ["serve", "--hub"]
