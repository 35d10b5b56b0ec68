# The least that gputop needs for nodes, free, pods, health and --refresh. Nothing here can change a cluster.
#
#   kubectl apply -f deploy/clusterrole.yaml
#   kubectl create clusterrolebinding gputop --clusterrole=gputop --group=YOUR-GROUP
#
# Without --refresh, `list` alone will do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gputop
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # Where the cluster serves DRA, only these show that a node which advertises no GPU has none.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, deviceclasses, devicetaintrules]
    verbs: [list, watch]
  # Only with Koordinator.
  - apiGroups: [scheduling.koordinator.sh]
    resources: [devices]
    verbs: [list, watch]
