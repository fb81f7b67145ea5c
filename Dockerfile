FROM python:3.11-slim AS build
COPY pyproject.toml requirements.lock README.md /src/
COPY scheduler /src/scheduler
RUN python -m venv /opt/berth
RUN /opt/berth/bin/pip install --no-cache-dir --disable-pip-version-check --constraint /src/requirements.lock /src

FROM python:3.11-slim
COPY --from=build /opt/berth /opt/berth
# pip has compiled everything, and the root file system is read-only.
ENV PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 10251
ENTRYPOINT ["/opt/berth/bin/berth"]
CMD ["run", "--listen=:10251"]
