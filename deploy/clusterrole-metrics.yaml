# What --metric and `gputop idle` need, besides the right to list nodes and pods. See docs/metrics.rst.
# Nothing here is needed with --prometheus or --metrics-from.
#
# The proxy rules let their holder send a GET to any Service or pod, past NetworkPolicies that trust the
# API server. Bind gputop-metrics-proxy with a RoleBinding, only in the namespace of your Prometheus or,
# if you have none, of your exporter pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-metrics
rules:
  - apiGroups: [""]
    resources: [services, pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop-metrics-proxy
rules:
  - apiGroups: [""]
    resources: [services/proxy, pods/proxy]
    verbs: [get]
