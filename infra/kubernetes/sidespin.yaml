# The settings of `sidespin serve`. After a change, apply the manifests again: that replaces its pods.

store: s3://bucket/store
