apiVersion: apps/v1
kind: Deployment
metadata:
  name: habitus-server
spec:
  replicas: 2
  selector:
    matchLabels: &labels { app.kubernetes.io/name: habitus, app.kubernetes.io/component: server }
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
        - name: server
          image: habitus
          args: [serve, --host, 0.0.0.0, --port, "8700"]
          env:
            - { name: HABITUS_CONFIG, value: /etc/habitus/habitus.toml }
            - { name: HABITUS_LOG_FORMAT, value: json }
            - name: HABITUS_KAFKA
              valueFrom: { secretKeyRef: { name: habitus, key: HABITUS_KAFKA } }
            - name: HABITUS_STATE
              valueFrom: { secretKeyRef: { name: habitus, key: HABITUS_STATE } }
            - name: HABITUS_PUSH_TOKEN
              valueFrom: { secretKeyRef: { name: habitus, key: HABITUS_PUSH_TOKEN } }
            - name: HABITUS_READ_TOKEN
              valueFrom: { secretKeyRef: { name: habitus, key: HABITUS_READ_TOKEN } }
            - name: HABITUS_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: habitus, key: HABITUS_ADMIN_TOKEN } }
          envFrom:
            - secretRef: { name: habitus-kafka, optional: true }
          ports:
            - { name: http, containerPort: 8700 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 12
          resources:
            requests: { cpu: 250m, memory: 512Mi }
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
---
apiVersion: v1
kind: Service
metadata:
  name: habitus-server
spec:
  selector: { app.kubernetes.io/name: habitus, app.kubernetes.io/component: server }
  ports:
    - { name: http, port: 8700, targetPort: http }
