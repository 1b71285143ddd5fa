# Put site.bundle, release.pub and audit.pem beside this file, and run `kubectl apply --server-side -k .`
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, audit.yaml]
configMapGenerator:
  # The name stays the same, so running pods get a new bundle without a restart.
  - {name: policy, files: [site.bundle], options: {disableNameSuffixHash: true}}
  # Whoever may ship a policy must not be able to change this one.
  - {name: policy-trust, files: [release.pub], options: {disableNameSuffixHash: true}}
secretGenerator:
  - {name: audit-key, files: [audit.pem]}
