# The stack's workspace. After a change: docker compose restart

profile: cpu  # cuda needs compose.gpu.yaml

store: s3://sidespin/store
inbox: s3://sidespin/inbox
registry: http://mlflow:5050
ray: http://ray-head:8265
