# Under internalTrafficPolicy Local, a cluster IP never leads to another node
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  type: NodePort
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080, nodePort: 30080 }]
  internalTrafficPolicy: Local
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- start:
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
    virtual TCP 192.0.2.11:30080
      scheduler rr
      real 10.244.2.5:8080 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    set KUBE-NODE-PORT-TCP bitmap:port
      30080
    device kube-ipvs0
      10.96.0.20/32
    chain IPv4 nat KUBE-NODE-PORT
      1. -p tcp -m set --match-set KUBE-NODE-PORT-TCP dst -j KUBE-MARK-MASQ
- clients:
    10.244.1.99 -> TCP 10.96.0.20:80: []
    198.51.100.7 -> TCP 192.0.2.11:30080: [10.244.2.5:8080 masqueraded]
# Under kube-proxy it does, if the Service has a node port.
- start: --semantics compatible
- changes: |
    virtual TCP 10.96.0.20:80
      + real 10.244.2.5:8080 weight 1
