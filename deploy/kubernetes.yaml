# The policy is part of the image (policy.Dockerfile), so each policy is a revision that
# `kubectl rollout undo` can bring back. Set `image` and BDQ_CONTRACT, as docs/deployment.md shows.
# It needs Kubernetes 1.30 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bdq
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}  # a pod that refuses its policy replaces none
  minReadySeconds: 5
  progressDeadlineSeconds: 180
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
          image: registry.example.com/bdq-policy:DIGEST
          env:
            # The contract that the clients rely on. While it is empty, any policy can roll out.
            - {name: BDQ_CONTRACT, value: ""}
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
          lifecycle:
            preStop:
              # The Service must stop routing here before SIGTERM makes the clients reconnect.
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError  # `kubectl describe` shows a refusal
          resources:
            requests: {cpu: "1", memory: 128Mi}
            limits: {memory: 512Mi}  # no CPU limit: throttling would miss deadlines
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}  # several workers share their metrics through files
      volumes:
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bdq
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # a stalled rollout must not block a node's drain
  selector:
    matchLabels: {app: bdq}
---
# Without mutual TLS, whoever reaches the port gets actions. The server itself calls nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bdq
spec:
  podSelector:
    matchLabels: {app: bdq}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {bdq-client: "true"}
      ports:
        - {port: 50051}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: 9090}
