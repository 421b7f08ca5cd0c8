# Build this with `openenv build`. It adds .openenv/ to the context, which holds the installed
# runtime and the dependencies from pyproject.toml. For another builder, use its --export option.
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}
RUN useradd --create-home --non-unique --uid 1000 openenv

# System packages go here, for example:
# RUN apt-get update && apt-get install -y --no-install-recommends libgl1

COPY .openenv /opt/openenv
RUN if grep -q 'git+' /opt/openenv/requirements.txt && ! command -v git; then \
        apt-get update && apt-get install -y --no-install-recommends git; \
    fi
# reclaim.py removes PyPI's openenv if a dependency brought it in.
RUN pip install --no-cache-dir dumb-init -r /opt/openenv/requirements.txt \
    && python /opt/openenv/reclaim.py

ARG ENV_DIR=.
COPY --chown=1000:1000 ["${ENV_DIR}", "/app/env"]
WORKDIR /app/env
USER 1000
ENV OPENENV_HOST=0.0.0.0 OPENENV_PORT=8000 PYTHONUNBUFFERED=1
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-m", "openenv.core.containers.healthcheck"]
# dumb-init reaps orphaned processes and passes signals on.
ENTRYPOINT ["dumb-init", "--single-child", "--"]
CMD ["openenv", "serve", "/app/env"]
