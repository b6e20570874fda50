# Sends the realtime paths of the app's own host to the relays. /_broadcast stays inside the cluster.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: chat
  annotations:
    # For ingress-nginx. Other controllers need the same: long timeouts and no response buffering.
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
spec:
  ingressClassName: nginx
  rules:
    - host: app.example.com
      http:
        paths:
          - path: /cable
            pathType: Prefix
            backend: {service: {name: chat, port: {name: http}}}
          - path: /__transmit
            pathType: Prefix
            backend: {service: {name: chat, port: {name: http}}}
