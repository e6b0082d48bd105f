# It needs no Java: Weirline runs ReadFromKafka and WriteToKafka itself.
FROM python:3.11-slim
RUN pip install --no-cache-dir apache-beam==2.79.0
WORKDIR /app
COPY main.py ./
