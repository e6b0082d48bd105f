# Checks orders. Good ones go to out/valid.json-*, and the others, with the reason, to out/errors.json-*.
#
#   weirline run examples/dead-letter/job.yaml       writes into the current folder
#   kubectl apply -f examples/dead-letter/job.yaml   writes to the job's own volume claim, mounted at /job
apiVersion: weirline.dev/v1alpha1
kind: PipelineJob
metadata:
  name: dead-letter
spec:
  workers:
    machineType: e2-micro
  autoscaling:
    initialWorkers: 2
  graph:
    yaml: |
      pipeline:
        transforms:
          - type: Create
            name: Orders
            config:
              elements:
                - {id: 1, customer: ada, quantity: 2, amount: "19.90"}
                - {id: 2, customer: grace, quantity: 1, amount: "5.00"}
                - {id: 3, customer: ada, quantity: 0, amount: "7.25"}
                - {id: 4, customer: alan, quantity: 3, amount: twelve}
                - {id: 5, customer: grace, quantity: 4, amount: "12.50"}
                - {id: 6, customer: ada, quantity: 1, amount: "3.10"}

          - type: MapToFields
            name: ParseOrder
            input: Orders
            config:
              language: python
              fields:
                id: id
                customer: customer.title()
                unit_cents: round(float(amount) * 100) // quantity
              error_handling:
                output: errors

          - type: WriteToJson
            name: WriteValid
            input: ParseOrder
            config:
              path: out/valid.json

          - type: WriteToJson
            name: WriteErrors
            input: ParseOrder.errors
            config:
              path: out/errors.json
