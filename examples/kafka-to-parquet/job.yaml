# Sums each shop's orders by the minute, from Kafka to Parquet files. A record that cannot be read, or has no time,
# goes with the reason to a dead-letter topic. Set the parameters below, create both topics, and then:
#
#   kubectl create secret generic kafka --from-literal username=... --from-literal password=... --from-file ca.pem
#   kubectl apply -f examples/kafka-to-parquet/job.yaml
#
# An order is {"shop": "north", "cents": 1250, "time": "2027-01-02T10:00:05Z"}.
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
metadata:
  name: kafka-to-parquet
spec:
  mode: Streaming
  workers:
    machineType: e2-small
    volumes: [{name: kafka, secret: {secretName: kafka}}]
    volumeMounts: [{name: kafka, mountPath: /etc/kafka}]
  autoscaling:
    initialWorkers: 2
  graph:
    parameters:
      servers: kafka.example.com:9093
      orders: orders
      dead_letters: orders-dead-letters
      output: out/sales                  # on the job's own claim; or s3://BUCKET/PATH
    yaml: |
      pipeline:
        transforms:
          - type: ReadFromKafka
            name: ReadOrders
            config:
              bootstrap_servers: "{{ servers }}"
              topic: "{{ orders }}"
              auto_offset_reset_config: earliest
              # The pipeline is stored and shown, so it only refers to the Secret's files.
              consumer_config: &security
                security.protocol: SASL_SSL
                sasl.mechanism: SCRAM-SHA-512
                sasl.username: ${dir:/etc/kafka:username}
                sasl.password: ${dir:/etc/kafka:password}
                ssl.ca.location: /etc/kafka/ca.pem
              format: JSON
              schema:
                type: object
                properties:
                  shop: {type: string}
                  cents: {type: integer}
                  time: {type: string}
              error_handling: {output: errors}

          - type: AssignTimestamps
            name: OrderTime
            input: ReadOrders
            config:
              timestamp: time
              max_out_of_order: 10s
              error_handling: {output: errors}

          - type: Combine
            name: SumByShop
            input: OrderTime
            windowing: {type: fixed, size: 1m}
            config:
              group_by: shop
              combine:
                orders: {value: cents, fn: count}
                cents: {value: cents, fn: sum}

          - type: WriteToParquet
            name: WriteSales
            input: SumByShop
            config:
              path: "{{ output }}"

          - type: WriteToKafka
            name: WriteUnreadable
            input: ReadOrders.errors
            config: &dead_letters
              bootstrap_servers: "{{ servers }}"
              topic: "{{ dead_letters }}"
              producer_config_updates: *security
              format: JSON

          - type: WriteToKafka
            name: WriteUndated
            input: OrderTime.errors
            config: *dead_letters
