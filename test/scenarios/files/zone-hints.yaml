# Traffic stays in the node's zone, and moves with it
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: web }
spec:
  clusterIP: 10.96.0.20
  ports: [{ port: 80, targetPort: 8080 }]
  trafficDistribution: PreferClose
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: web-1, labels: { kubernetes.io/service-name: web } }
addressType: IPv4
ports: [{ port: 8080 }]
endpoints:
  - { addresses: [10.244.2.5], nodeName: node-b, hints: { forZones: [{ name: zone-a }] } }
  - { addresses: [10.244.2.6], nodeName: node-b, hints: { forZones: [{ name: zone-b }] } }
---
- start:
- kernel: |
    virtual TCP 10.96.0.20:80
      scheduler rr
      real 10.244.2.5:8080 weight 1
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.20,tcp:80
    set KUBE-IPVS-IPS hash:ip
      10.96.0.20
    device kube-ipvs0
      10.96.0.20/32
---
apiVersion: v1
kind: Node
metadata: { name: node-a, labels: { topology.kubernetes.io/zone: zone-b } }
spec:
  podCIDRs: [10.244.1.0/24, "fd00:244:1::/64"]
status:
  addresses:
    - { type: InternalIP, address: 192.0.2.11 }
    - { type: InternalIP, address: "2001:db8::11" }
---
- changes: |
    virtual TCP 10.96.0.20:80
      - real 10.244.2.5:8080 weight 1
      + real 10.244.2.6:8080 weight 1
