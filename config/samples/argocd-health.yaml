# A patch: kubectl -n argocd patch configmap argocd-cm --patch-file argocd-health.yaml
data:
  resource.customizations.health.tidewire.dev_RealtimeCluster: |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      local health = {Ready = "Healthy", Stalled = "Degraded", Reconciling = "Progressing", Paused = "Suspended"}
      for _, condition in ipairs(status.conditions or {}) do
        if condition.status == "True" and health[condition.type] then
          return {status = health[condition.type], message = condition.message}
        end
      end
    end
    return {status = "Progressing", message = "waiting for the operator"}
