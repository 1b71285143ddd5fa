# One volume outlives all pods, and holds a folder for each node. Its file system must support locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: audit}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 5Gi}}
---
# Kubernetes does not apply `fsGroup` to a ReadWriteMany volume, so this gives the pods' user a folder on it.
apiVersion: batch/v1
kind: Job
metadata: {name: audit-setup}
spec:
  ttlSecondsAfterFinished: 60  # a Job cannot be changed, so the next `kubectl apply` makes it anew
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: setup
          image: registry.example/encoder:1
          command: [sh, -c, "mkdir -p -m 750 /audit/nodes && chown 65532:65532 /audit/nodes"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: audit, mountPath: /audit}
      volumes:
        - {name: audit, persistentVolumeClaim: {claimName: audit}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: audit-prune}
spec:
  schedule: "30 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            fsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: prune
              image: registry.example/encoder:1
              command: [sh, -c, "ortpolicy audit prune /audit/nodes/* --before 90d"]
              env:
                - {name: ORTPOLICY_AUDIT_KEY_FILE, value: /etc/ortpolicy/audit/audit.pem}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: audit-key, mountPath: /etc/ortpolicy/audit, readOnly: true}
                - {name: audit, mountPath: /audit}
          volumes:
            - {name: audit-key, secret: {secretName: audit-key, defaultMode: 288}}  # 0440
            - {name: audit, persistentVolumeClaim: {claimName: audit}}
