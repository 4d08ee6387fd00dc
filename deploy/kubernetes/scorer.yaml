apiVersion: apps/v1
kind: Deployment
metadata:
  name: habitus-scorer
spec:
  replicas: 1
  selector:
    matchLabels: &labels { app.kubernetes.io/name: habitus, app.kubernetes.io/component: scorer }
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Their HABITUS_* variables would pass for settings.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scorer
          image: habitus-train
          args: [score, churn, --every, 1h]
          env:
            - { name: HABITUS_CONFIG, value: /etc/habitus/habitus.toml }
            - { name: HABITUS_LOG_FORMAT, value: json }
            - name: HABITUS_KAFKA
              valueFrom: { secretKeyRef: { name: habitus, key: HABITUS_KAFKA } }
            - name: HABITUS_STATE
              valueFrom: { secretKeyRef: { name: habitus, key: HABITUS_STATE } }
          envFrom:
            - secretRef: { name: habitus-kafka, optional: true }
          resources:
            requests: { cpu: 500m, memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/habitus, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: settings, configMap: { name: habitus-settings } }
        - { name: tmp, emptyDir: {} }
