# Any image in which Beam is installed will do.
FROM python:3.11-slim
RUN pip install --no-cache-dir apache-beam==2.79.0
WORKDIR /app
COPY main.py weir.txt ./
