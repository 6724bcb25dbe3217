# From the repository's root: docker build -f deploy/Dockerfile -t streamdedup .
FROM python:3.11-slim-bookworm AS build
# For example [registry], to read Schema Registry formats.
ARG EXTRAS=""
COPY . /source
# Unlike the flag, this also pins the Numba that compiles the kernels as the package is built.
ENV PIP_CONSTRAINT=/source/constraints.txt
RUN python -m venv /opt/streamdedup \
 && /opt/streamdedup/bin/pip install --no-cache-dir "/source${EXTRAS}"

FROM python:3.11-slim-bookworm
ENV PATH=/opt/streamdedup/bin:$PATH
COPY --from=build /opt/streamdedup /opt/streamdedup
RUN useradd --uid 10001 --no-create-home streamdedup \
 && install -d -o 10001 -g 10001 /var/lib/streamdedup

# The API stays off until --api-port is given, and on this address it then needs a token.
ENV NUMBA_CACHE_DIR=/tmp/kernels STREAMDEDUP_METRICS_HOST=0.0.0.0 STREAMDEDUP_API_HOST=0.0.0.0
USER 10001:10001
EXPOSE 9464
# The root file system may be read-only, with /tmp and the state directory writable.
ENTRYPOINT ["streamdedup"]
CMD ["--help"]
