apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - berth.yaml
images:
  # No image is published. Put your own here, or in an overlay.
  - name: berth
    newName: berth
