# The suite's operator runs with a team's own values. The specs of make demo and make dist use the defaults.
podLabels: {team: platform}
podAnnotations: {note: mine}
podSecurityContext: {runAsUser: 1234}
securityContext: {runAsGroup: 5678}
extraEnv: [{name: TZ, value: UTC}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: spot, operator: Exists}]
topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]
priorityClassName: system-cluster-critical
