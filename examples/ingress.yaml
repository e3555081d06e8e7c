# A load balancer for one office network, scheduled by least connections. With the Local policy, its node port and
# address use only this node's pod. Ask how many that is: curl 127.0.0.1:30090
apiVersion: v1
kind: Service
metadata:
  name: ingress
  namespace: shop
  annotations:
    ipvs-proxy/scheduler: lc
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.30
  externalTrafficPolicy: Local
  healthCheckNodePort: 30090
  loadBalancerSourceRanges: [198.51.100.0/24]
  ports:
    - name: https
      port: 443
      nodePort: 30443
status:
  loadBalancer:
    ingress:
      - ip: 203.0.113.10
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: ingress-1
  namespace: shop
  labels:
    kubernetes.io/service-name: ingress
addressType: IPv4
ports:
  - name: https
    port: 8443
endpoints:
  - addresses: [10.244.1.7]
    nodeName: node-a
  - addresses: [10.244.2.7]
    nodeName: node-b
