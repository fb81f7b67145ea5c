"""A real Kubernetes control plane on loopback, without containers, for the demo, the benchmark and the tests."""
