apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Open to anyone who can reach it, which neither pods nor the host can.
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
volumePluginDir: /var/lib/flex
# An image that was collected could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
clusterDNS: [10.244.0.1]
clusterDomain: cluster.local
resolvConf: ""
