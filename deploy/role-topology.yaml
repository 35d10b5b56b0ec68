# Only for Alibaba's topology nodes, whose link matrices are ConfigMaps in kube-system. RBAC cannot narrow a
# list by label, so this shows every ConfigMap there. Without it, only the matrices are unknown.
#
#   kubectl apply -f deploy/role-topology.yaml
#   kubectl -n kube-system create rolebinding gputop-topology --role=gputop-topology --group=YOUR-GROUP
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gputop-topology
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
