# Counts words. This is plain Beam YAML, whose Jinja variables are set with --param:
#
#   weirline run examples/word-count/pipeline.yaml \
#     --param input=examples/word-count/weir.txt --param output=out/counts.csv --param min_count=3
pipeline:
  type: chain
  transforms:
    - type: ReadFromText
      config:
        path: "{{ input }}"

    - type: MapToFields
      name: SplitLines
      config:
        language: python
        fields:
          word: line.lower().split()

    - type: Explode
      config:
        fields: word

    - type: MapToFields
      name: TrimPunctuation
      config:
        language: python
        fields:
          word: word.strip('.,;:')

    - type: Combine
      name: CountWords
      config:
        group_by: word
        combine:
          count: {value: word, fn: count}

    - type: Filter
      name: KeepCommon
      config:
        keep: count >= {{ min_count | default(1) }}

    - type: WriteToCsv
      config:
        path: "{{ output }}"
