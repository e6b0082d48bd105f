# A graph image for Beam YAML needs nothing but the file.
FROM scratch
COPY pipeline.yaml /pipeline.yaml
