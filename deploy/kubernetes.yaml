# stackpeek's collector for nodes, and the roles that its users need. See docs/kubernetes.md.
# Replace the image with your build of deploy/Containerfile. No role is bound to anyone here.
apiVersion: v1
kind: Namespace
metadata:
  name: stackpeek
  labels:
    pod-security.kubernetes.io/enforce: privileged # for hostPID and the capabilities below
---
# It only sleeps, and opens no port. stackpeek reaches it with `kubectl exec`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: collector
  namespace: stackpeek
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: stackpeek-collector
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stackpeek-collector
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists # GPU nodes are usually tainted
      containers:
        - name: collector
          image: localhost/stackpeek:latest
          imagePullPolicy: IfNotPresent
          command: [sleep, inf]
          resources:
            requests: { cpu: 1m, memory: 16Mi }
            limits: { memory: 2Gi }
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # The default profile lets a container read only processes of the same profile.
            appArmorProfile: { type: Unconfined }
            seLinuxOptions: { type: spc_t }
            seccompProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              add:
                - SYS_PTRACE # memory and registers
                - DAC_READ_SEARCH # another user's files in /proc
                - CHECKPOINT_RESTORE # libraries that were deleted or replaced
                - BPF # with PERFMON, the sampler that stops nothing
                - PERFMON
---
# Bind this in each namespace whose pods someone may look at.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stackpeek-pods
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list] }
  - { apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [get, patch] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
---
# Whoever has this can read and change every process on every node: it is as good as root there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stackpeek-nodes
  namespace: stackpeek
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
