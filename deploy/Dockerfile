# Build it in gatecal's source folder, after `make wheels`:
#   docker build -f deploy/Dockerfile -t my-registry/gatecal-http:0.1.0 dist
FROM python:3.11-slim
# Add pgvector, qdrant, chroma or sentence-transformers if a gate needs it.
ARG EXTRAS=http,s3,openai
COPY gatecal_runtime-*.whl /wheels/
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[$EXTRAS]"
USER 65534:65534
# Downloads and caches go to /tmp, so the rest can be read-only.
ENV HOME=/tmp
# The service runs a batch for each CPU. NumPy and FAISS would add a thread for each of the node's cores.
ENV OMP_NUM_THREADS=1
EXPOSE 8000
ENTRYPOINT ["python", "-m", "gatecal.http", "--host", "0.0.0.0"]
