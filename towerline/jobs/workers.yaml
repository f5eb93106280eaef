# For platform.nodes on Kubeflow. Apply it in the namespace where the steps run.

# What a step needs to start and follow its workers.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towerline-workers
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
---
# TensorFlow's port has no login, and runs what it is sent: only other workers may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: towerline-workers
spec:
  podSelector:
    matchExpressions: [{key: towerline-job, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: towerline-job, operator: Exists}]
