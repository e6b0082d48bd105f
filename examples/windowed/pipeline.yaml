# Sums up the readings of each river gauge, for each window of event time. job.yaml runs this from an image.
#
#   weirline run examples/windowed/pipeline.yaml --param window=10m
pipeline:
  type: chain
  transforms:
    - type: Create
      name: Readings
      config:
        elements:
          - {gauge: upper, time: "2026-03-01T08:00:00Z", level_cm: 120}
          - {gauge: upper, time: "2026-03-01T08:04:00Z", level_cm: 124}
          - {gauge: lower, time: "2026-03-01T08:05:00Z", level_cm: 61}
          - {gauge: upper, time: "2026-03-01T08:10:00Z", level_cm: 131}
          - {gauge: lower, time: "2026-03-01T08:12:00Z", level_cm: 70}
          - {gauge: lower, time: "2026-03-01T08:09:59Z", level_cm: 64}
          - {gauge: upper, time: "2026-03-01T08:18:00Z", level_cm: 140}

    - type: AssignTimestamps
      config:
        timestamp: time

    - type: WindowInto
      windowing:
        type: fixed
        size: "{{ window }}"

    - type: Combine
      name: SumUp
      config:
        group_by: gauge
        combine:
          since: {value: time, fn: min}
          readings: {value: level_cm, fn: count}
          mean_cm: {value: level_cm, fn: mean}

    # One set of files for all windows.
    - type: WindowInto
      name: Unwindow
      windowing:
        type: global

    - type: WriteToJson
      config:
        path: out/levels.json
