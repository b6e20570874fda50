# Runs kube-network-policies on the local node, from the tools that the node has mounted. There is no registry to pull it from.
apiVersion: v1
kind: Pod
metadata:
  name: enforcer
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 0
  containers:
    - name: enforcer
      image: localhost/pause:1
      command: [/tools/kube-network-policies, --metrics-bind-address=127.0.0.1:0]
      securityContext: {runAsUser: 0, capabilities: {add: [NET_ADMIN]}}
      volumeMounts: [{name: tools, mountPath: /tools, readOnly: true}]
  volumes: [{name: tools, hostPath: {path: /run/tools/enforcer}}]
