# The FastAPI example, which follows its bundle as the ConfigMap changes.
apiVersion: apps/v1
kind: Deployment
metadata: {name: encoder}
spec:
  replicas: 2
  selector: {matchLabels: {app: encoder}}
  template:
    metadata:
      labels: {app: encoder}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      nodeSelector: {pool: general}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532  # for the Secret; audit.yaml opens the shared volume
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: encoder
          image: registry.example/encoder:1
          workingDir: /app
          command: [python, -m, uvicorn, "service:app", --host, 0.0.0.0, --port, "8000"]
          env:
            - {name: MODEL, value: /app/model.onnx}
            - {name: ORTPOLICY_POLICY, value: /etc/ortpolicy/policy/site.bundle}
            - {name: ORTPOLICY_TRUST, value: /etc/ortpolicy/trust/release.pub}
            # A pod's own name changes at each start, and would put it in another canary bucket each time.
            - {name: ORTPOLICY_HOST_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ORTPOLICY_LABELS, value: pool=general}
            - {name: ORTPOLICY_AUDIT, value: /audit/nodes/$(ORTPOLICY_HOST_NAME)}
            - {name: ORTPOLICY_AUDIT_KEY_FILE, value: /etc/ortpolicy/audit/audit.pem}
            - {name: ORTPOLICY_CACHE, value: /tmp/ortpolicy}
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /health, port: http}}
          resources:
            limits: {cpu: "2", memory: 2Gi}  # on a GPU pool, add nvidia.com/gpu: 1
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Mount the whole ConfigMap: a `subPath` mount never sees an update.
            - {name: policy, mountPath: /etc/ortpolicy/policy, readOnly: true}
            - {name: trust, mountPath: /etc/ortpolicy/trust, readOnly: true}
            - {name: audit-key, mountPath: /etc/ortpolicy/audit, readOnly: true}
            - {name: audit, mountPath: /audit}
            - {name: scratch, mountPath: /tmp}
        # It serves the figures of all pods on this node, from their audit folder.
        - name: metrics
          image: registry.example/encoder:1
          command: [ortpolicy, audit, status, /audit/nodes/$(NODE), --listen, "$(POD_IP):9464"]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports: [{name: metrics, containerPort: 9464}]
          resources:
            requests: {cpu: 10m}
            limits: {memory: 128Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: audit, mountPath: /audit, readOnly: true}
      volumes:
        - {name: policy, configMap: {name: policy}}
        - {name: trust, configMap: {name: policy-trust}}
        - {name: audit-key, secret: {secretName: audit-key, defaultMode: 288}}  # 0440
        - {name: audit, persistentVolumeClaim: {claimName: audit}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: encoder}
spec:
  selector: {app: encoder}
  ports: [{name: http, port: 80, targetPort: http}]
