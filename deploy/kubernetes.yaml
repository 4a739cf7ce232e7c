# Put the policy in a ConfigMap (1 MiB at most; mount a volume for a larger one), and set `image`:
#   kubectl create configmap bdq-policy --from-file=policy.onnx
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bdq
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: bdq}
  template:
    metadata:
      labels: {app: bdq}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would add BDQ_* variables
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: bdq:0.1.0
          env:
            - {name: BDQ_WATCH, value: "true"}
            - {name: BDQ_METRICS, value: "0.0.0.0:9090"}
            # These three hold one worker within the memory limit below, whatever its clients send
            # (docs/deployment.md#memory). Raise the memory limit if you raise them.
            - {name: BDQ_MAX_STREAMS, value: "64"}
            - {name: BDQ_MAX_MESSAGE_BYTES, value: "1048576"}
            - {name: BDQ_MAX_BYTES_IN_FLIGHT, value: "16777216"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 2
          livenessProbe:
            grpc: {port: 50051}
            initialDelaySeconds: 5
          resources:
            requests: {cpu: "1", memory: 128Mi}
            limits: {memory: 512Mi}  # no CPU limit: throttling would miss deadlines
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}  # several workers share their metrics through files
      volumes:
        - name: policy
          configMap: {name: bdq-policy}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: bdq
spec:
  selector: {app: bdq}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
