# Build it in gatecal's source folder, after `make wheels`: docker build -f deploy/Dockerfile -t gatecal-http dist
FROM python:3.11-slim
COPY gatecal_runtime-*.whl /wheels/
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[http,s3]"
USER 65534
ENV HOME=/tmp
EXPOSE 8000
ENTRYPOINT ["python", "-m", "gatecal.http", "--host", "0.0.0.0"]
