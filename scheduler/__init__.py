"""Berth, a Kubernetes scheduler. The public Python API is `scheduler.framework` and `scheduler.testing`."""
