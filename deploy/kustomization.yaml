# kubectl apply -k deploy. Kafka, Redis and the Secret named habitus are yours to provide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/worker.yaml
  - kubernetes/server.yaml
  - kubernetes/scorer.yaml
configMapGenerator:
  - name: habitus-settings
    files: [habitus.toml]
images: # Add newName to point them at your registry.
  - { name: habitus, newTag: 0.1.0 }
  - { name: habitus-train, newTag: 0.1.0 }
