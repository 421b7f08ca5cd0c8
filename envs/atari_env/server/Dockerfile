# Build this with `openenv build atari_env`, or from the root of a checkout with
#   docker build -f envs/atari_env/server/Dockerfile -t atari-env .
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}
RUN useradd --create-home --non-unique --uid 1000 openenv

# The runtime is on no index, so it comes from the context.
ARG RUNTIME_DIR=.
COPY ${RUNTIME_DIR}/pyproject.toml ${RUNTIME_DIR}/README.md ${RUNTIME_DIR}/LICENSE /opt/openenv/
COPY ${RUNTIME_DIR}/src /opt/openenv/src
RUN pip install --no-cache-dir dumb-init /opt/openenv

ARG ENV_DIR=envs/atari_env
COPY ${ENV_DIR}/requirements.txt /opt/openenv/
RUN pip install --no-cache-dir -r /opt/openenv/requirements.txt
COPY --chown=1000:1000 ${ENV_DIR} /app/atari_env
WORKDIR /app
USER 1000
# Compile the code that shrinks screens, so that no container has to.
RUN python -c "from atari_env.server.native import kernels; kernels()"
ENV OPENENV_HOST=0.0.0.0 OPENENV_PORT=8000 PYTHONUNBUFFERED=1
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-m", "openenv.core.containers.healthcheck"]
# dumb-init reaps orphaned processes and passes signals on.
ENTRYPOINT ["dumb-init", "--single-child", "--"]
CMD ["openenv", "serve", "atari_env"]
