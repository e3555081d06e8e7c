# A cluster IP with three pods. While `make run` is running, make the third ready, or change an address.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
spec:
  clusterIP: 10.96.0.20
  ports:
    - name: http
      port: 80
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  namespace: shop
  labels:
    kubernetes.io/service-name: web
addressType: IPv4
ports:
  - name: http
    port: 8080
endpoints:
  - addresses: [10.244.1.5]
    nodeName: node-a
  - addresses: [10.244.2.5]
    nodeName: node-b
  - addresses: [10.244.2.6]
    nodeName: node-b
    conditions:
      ready: false
