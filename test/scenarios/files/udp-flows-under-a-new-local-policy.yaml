# A UDP flow to another node moves when the policy becomes Local
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: dns }
spec:
  clusterIP: 10.96.0.10
  ports: [{ protocol: UDP, port: 53, targetPort: 5353 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { namespace: shop, name: dns-1, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
ports: [{ protocol: UDP, port: 5353 }]
endpoints:
  - { addresses: [10.244.1.5], nodeName: node-a }
  - { addresses: [10.244.2.5], nodeName: node-b }
---
- start:
- connections: { UDP 10.96.0.10:53 -> 10.244.2.5:5353: 1 }
- flows:
    - UDP 10.244.1.99:40001 -> 10.96.0.10:53 -> 10.244.1.5:5353
    - UDP 10.244.1.99:40002 -> 10.96.0.10:53 -> 10.244.2.5:5353
- kernel: |
    virtual UDP 10.96.0.10:53
      scheduler rr
      real 10.244.1.5:5353 weight 1
      real 10.244.2.5:5353 weight 1 (1 open)
    set KUBE-CLUSTER-IP hash:ip,port
      10.96.0.10,udp:53
    set KUBE-IPVS-IPS hash:ip
      10.96.0.10
    set KUBE-LOOP-BACK hash:ip,port,ip
      10.244.1.5,udp:5353,10.244.1.5
    device kube-ipvs0
      10.96.0.10/32
    conntrack
      UDP 10.244.1.99:40001 -> 10.96.0.10:53 -> 10.244.1.5:5353
      UDP 10.244.1.99:40002 -> 10.96.0.10:53 -> 10.244.2.5:5353
---
apiVersion: v1
kind: Service
metadata: { namespace: shop, name: dns }
spec:
  clusterIP: 10.96.0.10
  ports: [{ protocol: UDP, port: 53, targetPort: 5353 }]
  internalTrafficPolicy: Local
---
- changes: |
    virtual UDP 10.96.0.10:53
      - real 10.244.2.5:5353 weight 1 (1 open)
    conntrack
      - UDP 10.244.1.99:40002 -> 10.96.0.10:53 -> 10.244.2.5:5353
